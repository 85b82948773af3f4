"""A training or test run on mmengine's runner, with mistakes caught before the work starts."""
