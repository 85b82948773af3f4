"""Training, testing and predicting from a config, with mistakes caught before the work starts."""
