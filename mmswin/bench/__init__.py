"""``mmswin bench``: our back ends against the installed peers and the arithmetic's floor.

``plan`` says what to measure and ``contenders`` whom. ``schedule`` checks ``agreement`` and then
interleaves the ``timing``, each job in one of the fresh ``processes``. ``results`` turns samples
into ratios, and ``tables`` prints them. ``method_parts`` compares the paper's attention ``methods``
in place of libraries. docs/performance.md and docs/ablations.md explain what is measured.
"""
