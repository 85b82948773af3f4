"""``mmswin test --report``: where a model is right, and where it goes wrong.

During the test, the ``hook`` hands each prediction to the ``tally`` of its task (``detection``,
``segmentation`` or ``classification``), which keeps counts and little else. Those become an
``assessment``, which ``writing`` saves as data, ``figures``, ``pictures`` and a ``page``.
"""
