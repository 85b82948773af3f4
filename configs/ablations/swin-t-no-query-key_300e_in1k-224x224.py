# ImageNet-1K classifier, Swin-T with the relative bias but no query-key term.
_base_ = "../imagenet/swin-t_300e_in1k-224x224.py"

model = dict(backbone=dict(use_query_key=False))
