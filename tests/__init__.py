"""A regular package, because the mmseg wheel installs one named ``tests`` that would shadow it."""
