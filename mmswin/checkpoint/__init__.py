"""Reading, recognising, adapting and converting Swin checkpoints. Imports no model.

A source becomes a ``Checkpoint`` (``read``), in which ``detect`` finds ``SwinWeights`` under our
parameter names by the tables in ``formats``. From there ``adapt`` fits them to a backbone,
``settings`` infers a backbone's arguments and ``convert`` writes another library's layout.
``vit`` finds and fits a plain ViT, for the DeiT baseline, and ``ablated`` finds an ablation by its
``design``.
"""
