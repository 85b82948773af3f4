"""The kernels' C++ sources. They are installed too, for comparison with each build's digest."""
