# Every config, for MIM. All figures here are published ones: none was measured with mmswin.
# "paper" is the Swin paper. "README" is the authors', and gives the result of the file in Weights.
# After a change, `python benchmarks/model_zoo.py` rewrites the tables of docs/model-zoo.md.
Collections:
  - &published
    Name: COCO
    README: docs/model-zoo.md
    Metadata: {Figures: "published by the Swin authors, not measured with mmswin"}
    Paper:
      Title: "Swin Transformer: Hierarchical Vision Transformer using Shifted Windows"
      URL: https://arxiv.org/abs/2103.14030
  - {<<: *published, Name: ADE20K}
  - {<<: *published, Name: ImageNet}
  - {<<: *published, Name: Ablations}
  - {Name: Equivariant, README: docs/model-zoo.md}
  - {Name: Finetuning, README: docs/model-zoo.md}
  - {Name: Small, README: docs/model-zoo.md}
Models:
  - Name: cascade-mask-rcnn_r50_fpn_3x_coco
    In Collection: COCO
    Config: configs/cascade_rcnn/cascade-mask-rcnn_r50_fpn_3x_coco.py
    Metadata: {Parameters: 82_000_000, FLOPs: 739_000_000_000}
    Results:
      - {Published in: paper, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 46.3, mask AP: 40.1}}
  - Name: cascade-mask-rcnn_deit-s_fpn_3x_coco
    In Collection: COCO
    Config: configs/cascade_rcnn/cascade-mask-rcnn_deit-s_fpn_3x_coco.py
    Metadata: {Parameters: 80_000_000, FLOPs: 889_000_000_000}
    Results:
      - {Published in: paper, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 48.0, mask AP: 41.4}}
  - Name: cascade-mask-rcnn_swin-t_fpn_3x_coco
    In Collection: COCO
    Config: configs/cascade_rcnn/cascade-mask-rcnn_swin-t_fpn_3x_coco.py
    Metadata: {Parameters: 86_000_000, FLOPs: 745_000_000_000}
    Results:
      - {Published in: paper, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 50.5, mask AP: 43.7}}
      - {Published in: README, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 50.4, mask AP: 43.7}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.2/cascade_mask_rcnn_swin_tiny_patch4_window7.pth
  - Name: cascade-mask-rcnn_x101-32x4d_fpn_3x_coco
    In Collection: COCO
    Config: configs/cascade_rcnn/cascade-mask-rcnn_x101-32x4d_fpn_3x_coco.py
    Metadata: {Parameters: 101_000_000, FLOPs: 819_000_000_000}
    Results:
      - {Published in: paper, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 48.1, mask AP: 41.6}}
  - Name: cascade-mask-rcnn_swin-s_fpn_3x_coco
    In Collection: COCO
    Config: configs/cascade_rcnn/cascade-mask-rcnn_swin-s_fpn_3x_coco.py
    Metadata: {Parameters: 107_000_000, FLOPs: 838_000_000_000}
    Results:
      - {Published in: paper, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 51.8, mask AP: 44.7}}
      - {Published in: README, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 51.9, mask AP: 45.0}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.2/cascade_mask_rcnn_swin_small_patch4_window7.pth
  - Name: cascade-mask-rcnn_x101-64x4d_fpn_3x_coco
    In Collection: COCO
    Config: configs/cascade_rcnn/cascade-mask-rcnn_x101-64x4d_fpn_3x_coco.py
    Metadata: {Parameters: 140_000_000, FLOPs: 972_000_000_000}
    Results:
      - {Published in: paper, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 48.3, mask AP: 41.7}}
  - Name: cascade-mask-rcnn_swin-b_fpn_3x_coco
    In Collection: COCO
    Config: configs/cascade_rcnn/cascade-mask-rcnn_swin-b_fpn_3x_coco.py
    Metadata: {Parameters: 145_000_000, FLOPs: 982_000_000_000}
    Results:
      - {Published in: paper, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 51.9, mask AP: 45.0}}
      - {Published in: README, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 51.9, mask AP: 45.0}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.2/cascade_mask_rcnn_swin_base_patch4_window7.pth
  - Name: cascade-mask-rcnn_swin-t_fpn_1x_coco
    In Collection: COCO
    Config: configs/cascade_rcnn/cascade-mask-rcnn_swin-t_fpn_1x_coco.py
    Metadata: {Parameters: 86_000_000, FLOPs: 745_000_000_000}
    Results:
      - {Published in: README, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 48.1, mask AP: 41.7}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.3/cascade_mask_rcnn_swin_tiny_patch4_window7_1x.pth
  - Name: cascade-mask-rcnn_swinv2-t_fpn_3x_coco
    In Collection: COCO
    Config: configs/cascade_rcnn/cascade-mask-rcnn_swinv2-t_fpn_3x_coco.py
  - Name: cascade-mask-rcnn_swinv2-s_fpn_3x_coco
    In Collection: COCO
    Config: configs/cascade_rcnn/cascade-mask-rcnn_swinv2-s_fpn_3x_coco.py
  - Name: cascade-mask-rcnn_swinv2-b_fpn_3x_coco
    In Collection: COCO
    Config: configs/cascade_rcnn/cascade-mask-rcnn_swinv2-b_fpn_3x_coco.py
  - Name: cascade-rcnn_r50_fpn_3x_coco
    In Collection: COCO
    Config: configs/cascade_rcnn/cascade-rcnn_r50_fpn_3x_coco.py
  - Name: cascade-rcnn_swin-t_fpn_3x_coco
    In Collection: COCO
    Config: configs/cascade_rcnn/cascade-rcnn_swin-t_fpn_3x_coco.py
  - Name: mask-rcnn_r50_fpn_3x_coco
    In Collection: COCO
    Config: configs/mask_rcnn/mask-rcnn_r50_fpn_3x_coco.py
  - Name: mask-rcnn_swin-t_fpn_1x_coco
    In Collection: COCO
    Config: configs/mask_rcnn/mask-rcnn_swin-t_fpn_1x_coco.py
    Metadata: {Parameters: 48_000_000, FLOPs: 267_000_000_000}
    Results:
      - {Published in: README, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 43.7, mask AP: 39.8}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.3/mask_rcnn_swin_tiny_patch4_window7_1x.pth
  - Name: mask-rcnn_swin-t_fpn_3x_coco
    In Collection: COCO
    Config: configs/mask_rcnn/mask-rcnn_swin-t_fpn_3x_coco.py
    Metadata: {Parameters: 48_000_000, FLOPs: 267_000_000_000}
    Results:
      - {Published in: README, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 46.0, mask AP: 41.6}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.2/mask_rcnn_swin_tiny_patch4_window7.pth
  - Name: mask-rcnn_swin-s_fpn_3x_coco
    In Collection: COCO
    Config: configs/mask_rcnn/mask-rcnn_swin-s_fpn_3x_coco.py
    Metadata: {Parameters: 69_000_000, FLOPs: 359_000_000_000}
    Results:
      - {Published in: README, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 48.5, mask AP: 43.3}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.2/mask_rcnn_swin_small_patch4_window7.pth
  - Name: atss_r50_fpn_3x_coco
    In Collection: COCO
    Config: configs/atss/atss_r50_fpn_3x_coco.py
    Metadata: {Parameters: 32_000_000, FLOPs: 205_000_000_000}
    Results:
      - {Published in: paper, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 43.5}}
  - Name: atss_swin-t_fpn_3x_coco
    In Collection: COCO
    Config: configs/atss/atss_swin-t_fpn_3x_coco.py
    Metadata: {Parameters: 36_000_000, FLOPs: 215_000_000_000}
    Results:
      - {Published in: paper, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 47.2}}
  - Name: reppoints-v2_r50_bifpn_3x_coco
    In Collection: COCO
    Config: configs/reppoints_v2/reppoints-v2_r50_bifpn_3x_coco.py
    Metadata: {Parameters: 42_000_000, FLOPs: 274_000_000_000}
    Results:
      - {Published in: paper, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 46.5}}
  - Name: reppoints-v2_swin-t_bifpn_3x_coco
    In Collection: COCO
    Config: configs/reppoints_v2/reppoints-v2_swin-t_bifpn_3x_coco.py
    Metadata: {Parameters: 45_000_000, FLOPs: 283_000_000_000}
    Results:
      - {Published in: paper, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 50.0}}
      - {Published in: README, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 50.0}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.9/reppointsv2_swin_tiny_patch4_window7_3x.pth
  - Name: sparse-rcnn_r50_fpn_3x_coco
    In Collection: COCO
    Config: configs/sparse_rcnn/sparse-rcnn_r50_fpn_3x_coco.py
    Metadata: {Parameters: 106_000_000, FLOPs: 166_000_000_000}
    Results:
      - {Published in: paper, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 44.5}}
  - Name: sparse-rcnn_swin-t_fpn_3x_coco
    In Collection: COCO
    Config: configs/sparse_rcnn/sparse-rcnn_swin-t_fpn_3x_coco.py
    Metadata: {Parameters: 110_000_000, FLOPs: 172_000_000_000}
    Results:
      - {Published in: paper, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 47.9}}
  - Name: htc++_x101-64x4d_fpn_6x_coco
    In Collection: COCO
    Config: configs/htc/htc++_x101-64x4d_fpn_6x_coco.py
    Metadata: {Parameters: 155_000_000, FLOPs: 1_033_000_000_000}
    Results:
      - {Published in: paper, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 52.3, mask AP: 46.0}}
  - Name: htc++_swin-b_fpn_6x_coco
    In Collection: COCO
    Config: configs/htc/htc++_swin-b_fpn_6x_coco.py
    Metadata: {Parameters: 160_000_000, FLOPs: 1_043_000_000_000}
    Results:
      - {Published in: paper, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 56.4, mask AP: 49.1}}
  - Name: htc++_swin-l_fpn_6x_coco
    In Collection: COCO
    Config: configs/htc/htc++_swin-l_fpn_6x_coco.py
    Metadata: {Parameters: 284_000_000, FLOPs: 1_470_000_000_000}
    Results:
      - {Published in: paper, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 57.1, mask AP: 49.5}}
  - Name: upernet_r101_160k_ade20k-512x512
    In Collection: ADE20K
    Config: configs/upernet/upernet_r101_160k_ade20k-512x512.py
    Metadata: {Parameters: 86_000_000, FLOPs: 1_029_000_000_000}
    Results:
      - {Published in: paper, Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU(ms+flip): 44.9}}
  - Name: upernet_x101-32x4d_160k_ade20k-512x512
    In Collection: ADE20K
    Config: configs/upernet/upernet_x101-32x4d_160k_ade20k-512x512.py
  - Name: upernet_s101_160k_ade20k-512x512
    In Collection: ADE20K
    Config: configs/upernet/upernet_s101_160k_ade20k-512x512.py
  - Name: upernet_deit-s_160k_ade20k-512x512
    In Collection: ADE20K
    Config: configs/upernet/upernet_deit-s_160k_ade20k-512x512.py
    Metadata: {Parameters: 52_000_000, FLOPs: 1_099_000_000_000}
    Results:
      - {Published in: paper, Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU(ms+flip): 44.0}}
  - Name: upernet_swin-t_160k_ade20k-512x512
    In Collection: ADE20K
    Config: configs/upernet/upernet_swin-t_160k_ade20k-512x512.py
    Metadata: {Parameters: 60_000_000, FLOPs: 945_000_000_000}
    Results:
      - {Published in: paper, Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU(ms+flip): 46.1}}
      - {Published in: README, Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU: 44.51, mIoU(ms+flip): 45.81}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.1/upernet_swin_tiny_patch4_window7_512x512.pth
  - Name: upernet_swin-s_160k_ade20k-512x512
    In Collection: ADE20K
    Config: configs/upernet/upernet_swin-s_160k_ade20k-512x512.py
    Metadata: {Parameters: 81_000_000, FLOPs: 1_038_000_000_000}
    Results:
      - {Published in: paper, Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU(ms+flip): 49.3}}
      - {Published in: README, Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU: 47.64, mIoU(ms+flip): 49.47}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.1/upernet_swin_small_patch4_window7_512x512.pth
  - Name: upernet_swin-b_160k_ade20k-512x512
    In Collection: ADE20K
    Config: configs/upernet/upernet_swin-b_160k_ade20k-512x512.py
    Metadata: {Parameters: 121_000_000, FLOPs: 1_188_000_000_000}
    Results:
      - {Published in: README, Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU: 48.13, mIoU(ms+flip): 49.72}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.1/upernet_swin_base_patch4_window7_512x512.pth
  - Name: upernet_swin-b_160k_ade20k-640x640
    In Collection: ADE20K
    Config: configs/upernet/upernet_swin-b_160k_ade20k-640x640.py
    Metadata: {Parameters: 121_000_000, FLOPs: 1_841_000_000_000}
    Results:
      - {Published in: paper, Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU(ms+flip): 51.6}}
  - Name: upernet_swin-l_160k_ade20k-640x640
    In Collection: ADE20K
    Config: configs/upernet/upernet_swin-l_160k_ade20k-640x640.py
    Metadata: {Parameters: 234_000_000, FLOPs: 3_230_000_000_000}
    Results:
      - {Published in: paper, Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU(ms+flip): 53.5}}
  - Name: upernet_swinv2-t_160k_ade20k-512x512
    In Collection: ADE20K
    Config: configs/upernet/upernet_swinv2-t_160k_ade20k-512x512.py
  - Name: upernet_swinv2-s_160k_ade20k-512x512
    In Collection: ADE20K
    Config: configs/upernet/upernet_swinv2-s_160k_ade20k-512x512.py
  - Name: upernet_swinv2-b_160k_ade20k-512x512
    In Collection: ADE20K
    Config: configs/upernet/upernet_swinv2-b_160k_ade20k-512x512.py
  - Name: swin-t_300e_in1k-224x224
    In Collection: ImageNet
    Config: configs/imagenet/swin-t_300e_in1k-224x224.py
    Metadata: {Parameters: 29_000_000, FLOPs: 4_500_000_000}
    Results:
      - {Published in: paper, Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 81.3}}
      - {Published in: README, Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 81.2}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.0/swin_tiny_patch4_window7_224.pth
  - Name: swin-s_300e_in1k-224x224
    In Collection: ImageNet
    Config: configs/imagenet/swin-s_300e_in1k-224x224.py
    Metadata: {Parameters: 50_000_000, FLOPs: 8_700_000_000}
    Results:
      - {Published in: paper, Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 83.0}}
      - {Published in: README, Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 83.2}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.0/swin_small_patch4_window7_224.pth
  - Name: swin-b_300e_in1k-224x224
    In Collection: ImageNet
    Config: configs/imagenet/swin-b_300e_in1k-224x224.py
    Metadata: {Parameters: 88_000_000, FLOPs: 15_400_000_000}
    Results:
      - {Published in: paper, Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 83.5}}
      - {Published in: README, Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 83.5}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.0/swin_base_patch4_window7_224.pth
  - Name: swin-b_in1k-pre_30e_in1k-384x384
    In Collection: ImageNet
    Config: configs/imagenet/swin-b_in1k-pre_30e_in1k-384x384.py
    Metadata: {Parameters: 88_000_000, FLOPs: 47_000_000_000}
    Results:
      - {Published in: paper, Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 84.5}}
      - {Published in: README, Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 84.5}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.0/swin_base_patch4_window12_384.pth
  - Name: swin-t_in22k-pre_30e_in1k-224x224
    In Collection: ImageNet
    Config: configs/imagenet/swin-t_in22k-pre_30e_in1k-224x224.py
    Metadata: {Parameters: 28_000_000, FLOPs: 4_500_000_000}
    Results:
      - {Published in: README, Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 80.9}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.8/swin_tiny_patch4_window7_224_22kto1k_finetune.pth
  - Name: swin-s_in22k-pre_30e_in1k-224x224
    In Collection: ImageNet
    Config: configs/imagenet/swin-s_in22k-pre_30e_in1k-224x224.py
    Metadata: {Parameters: 50_000_000, FLOPs: 8_700_000_000}
    Results:
      - {Published in: README, Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 83.2}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.8/swin_small_patch4_window7_224_22kto1k_finetune.pth
  - Name: swin-b_in22k-pre_30e_in1k-224x224
    In Collection: ImageNet
    Config: configs/imagenet/swin-b_in22k-pre_30e_in1k-224x224.py
    Metadata: {Parameters: 88_000_000, FLOPs: 15_400_000_000}
    Results:
      - {Published in: paper, Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 85.2}}
      - {Published in: README, Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 85.2}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.0/swin_base_patch4_window7_224_22kto1k.pth
  - Name: swin-b_in22k-pre_30e_in1k-384x384
    In Collection: ImageNet
    Config: configs/imagenet/swin-b_in22k-pre_30e_in1k-384x384.py
    Metadata: {Parameters: 88_000_000, FLOPs: 47_000_000_000}
    Results:
      - {Published in: paper, Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 86.4}}
      - {Published in: README, Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 86.4}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.0/swin_base_patch4_window12_384_22kto1k.pth
  - Name: swin-l_in22k-pre_30e_in1k-224x224
    In Collection: ImageNet
    Config: configs/imagenet/swin-l_in22k-pre_30e_in1k-224x224.py
    Metadata: {Parameters: 197_000_000, FLOPs: 34_500_000_000}
    Results:
      - {Published in: README, Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 86.3}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.0/swin_large_patch4_window7_224_22kto1k.pth
  - Name: swin-l_in22k-pre_30e_in1k-384x384
    In Collection: ImageNet
    Config: configs/imagenet/swin-l_in22k-pre_30e_in1k-384x384.py
    Metadata: {Parameters: 197_000_000, FLOPs: 103_900_000_000}
    Results:
      - {Published in: paper, Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 87.3}}
      - {Published in: README, Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 87.3}}
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.0/swin_large_patch4_window12_384_22kto1k.pth
  - Name: swin-t_90e_in22k-224x224
    In Collection: ImageNet
    Config: configs/imagenet/swin-t_90e_in22k-224x224.py
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.8/swin_tiny_patch4_window7_224_22k.pth
  - Name: swin-s_90e_in22k-224x224
    In Collection: ImageNet
    Config: configs/imagenet/swin-s_90e_in22k-224x224.py
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.8/swin_small_patch4_window7_224_22k.pth
  - Name: swin-b_90e_in22k-224x224
    In Collection: ImageNet
    Config: configs/imagenet/swin-b_90e_in22k-224x224.py
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.0/swin_base_patch4_window7_224_22k.pth
  - Name: swin-l_90e_in22k-224x224
    In Collection: ImageNet
    Config: configs/imagenet/swin-l_90e_in22k-224x224.py
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.0/swin_large_patch4_window7_224_22k.pth
  - Name: swin-b_in22k-pre_30e_in22k-384x384
    In Collection: ImageNet
    Config: configs/imagenet/swin-b_in22k-pre_30e_in22k-384x384.py
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.0/swin_base_patch4_window12_384_22k.pth
  - Name: swin-l_in22k-pre_30e_in22k-384x384
    In Collection: ImageNet
    Config: configs/imagenet/swin-l_in22k-pre_30e_in22k-384x384.py
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.0/swin_large_patch4_window12_384_22k.pth
  - Name: swin-t-no-shift_300e_in1k-224x224
    In Collection: Ablations
    Config: configs/ablations/swin-t-no-shift_300e_in1k-224x224.py
    Results:
      - {Published in: paper, Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 80.2}}
  - Name: swin-t-no-pos_300e_in1k-224x224
    In Collection: Ablations
    Config: configs/ablations/swin-t-no-pos_300e_in1k-224x224.py
    Results:
      - {Published in: paper, Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 80.1}}
  - Name: swin-t-abs-pos_300e_in1k-224x224
    In Collection: Ablations
    Config: configs/ablations/swin-t-abs-pos_300e_in1k-224x224.py
    Results:
      - {Published in: paper, Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 80.5}}
  - Name: swin-t-abs-rel-pos_300e_in1k-224x224
    In Collection: Ablations
    Config: configs/ablations/swin-t-abs-rel-pos_300e_in1k-224x224.py
    Results:
      - {Published in: paper, Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 81.3}}
  - Name: swin-t-no-query-key_300e_in1k-224x224
    In Collection: Ablations
    Config: configs/ablations/swin-t-no-query-key_300e_in1k-224x224.py
    Results:
      - {Published in: paper, Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 79.3}}
  - Name: swin-t-sliding_300e_in1k-224x224
    In Collection: Ablations
    Config: configs/ablations/swin-t-sliding_300e_in1k-224x224.py
    Results:
      - {Published in: paper, Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 81.4}}
  - Name: swin-t-padded_300e_in1k-224x224
    In Collection: Ablations
    Config: configs/ablations/swin-t-padded_300e_in1k-224x224.py
  - Name: swin-t-performer_300e_in1k-224x224
    In Collection: Ablations
    Config: configs/ablations/swin-t-performer_300e_in1k-224x224.py
    Results:
      - {Published in: paper, Task: Image Classification, Dataset: ImageNet-1k, Metrics: {Top 1 Accuracy: 79.0}}
  - Name: cascade-mask-rcnn_swin-t-no-shift_fpn_3x_coco
    In Collection: Ablations
    Config: configs/ablations/cascade-mask-rcnn_swin-t-no-shift_fpn_3x_coco.py
    Results:
      - {Published in: paper, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 47.7, mask AP: 41.5}}
  - Name: cascade-mask-rcnn_swin-t-no-pos_fpn_3x_coco
    In Collection: Ablations
    Config: configs/ablations/cascade-mask-rcnn_swin-t-no-pos_fpn_3x_coco.py
    Results:
      - {Published in: paper, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 49.2, mask AP: 42.6}}
  - Name: cascade-mask-rcnn_swin-t-abs-pos_fpn_3x_coco
    In Collection: Ablations
    Config: configs/ablations/cascade-mask-rcnn_swin-t-abs-pos_fpn_3x_coco.py
    Results:
      - {Published in: paper, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 49.0, mask AP: 42.4}}
  - Name: cascade-mask-rcnn_swin-t-abs-rel-pos_fpn_3x_coco
    In Collection: Ablations
    Config: configs/ablations/cascade-mask-rcnn_swin-t-abs-rel-pos_fpn_3x_coco.py
    Results:
      - {Published in: paper, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 50.2, mask AP: 43.4}}
  - Name: cascade-mask-rcnn_swin-t-no-query-key_fpn_3x_coco
    In Collection: Ablations
    Config: configs/ablations/cascade-mask-rcnn_swin-t-no-query-key_fpn_3x_coco.py
    Results:
      - {Published in: paper, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 48.2, mask AP: 41.9}}
  - Name: cascade-mask-rcnn_swin-t-sliding_fpn_3x_coco
    In Collection: Ablations
    Config: configs/ablations/cascade-mask-rcnn_swin-t-sliding_fpn_3x_coco.py
    Results:
      - {Published in: paper, Task: Object Detection, Dataset: COCO, Metrics: {box AP: 50.2, mask AP: 43.5}}
  - Name: cascade-mask-rcnn_swin-t-padded_fpn_3x_coco
    In Collection: Ablations
    Config: configs/ablations/cascade-mask-rcnn_swin-t-padded_fpn_3x_coco.py
  - Name: upernet_swin-t-no-shift_160k_ade20k-512x512
    In Collection: Ablations
    Config: configs/ablations/upernet_swin-t-no-shift_160k_ade20k-512x512.py
    Results:
      - {Published in: paper, Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU(ms+flip): 43.3}}
  - Name: upernet_swin-t-no-pos_160k_ade20k-512x512
    In Collection: Ablations
    Config: configs/ablations/upernet_swin-t-no-pos_160k_ade20k-512x512.py
    Results:
      - {Published in: paper, Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU(ms+flip): 43.8}}
  - Name: upernet_swin-t-abs-pos_160k_ade20k-512x512
    In Collection: Ablations
    Config: configs/ablations/upernet_swin-t-abs-pos_160k_ade20k-512x512.py
    Results:
      - {Published in: paper, Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU(ms+flip): 43.2}}
  - Name: upernet_swin-t-abs-rel-pos_160k_ade20k-512x512
    In Collection: Ablations
    Config: configs/ablations/upernet_swin-t-abs-rel-pos_160k_ade20k-512x512.py
    Results:
      - {Published in: paper, Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU(ms+flip): 44.0}}
  - Name: upernet_swin-t-no-query-key_160k_ade20k-512x512
    In Collection: Ablations
    Config: configs/ablations/upernet_swin-t-no-query-key_160k_ade20k-512x512.py
    Results:
      - {Published in: paper, Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU(ms+flip): 44.1}}
  - Name: upernet_swin-t-sliding_160k_ade20k-512x512
    In Collection: Ablations
    Config: configs/ablations/upernet_swin-t-sliding_160k_ade20k-512x512.py
    Results:
      - {Published in: paper, Task: Semantic Segmentation, Dataset: ADE20K, Metrics: {mIoU(ms+flip): 45.8}}
  - Name: upernet_swin-t-padded_160k_ade20k-512x512
    In Collection: Ablations
    Config: configs/ablations/upernet_swin-t-padded_160k_ade20k-512x512.py
  - Name: cascade-mask-rcnn_swin-t-d4_fpn_3x_coco
    In Collection: Equivariant
    Config: configs/equivariant_swin/cascade-mask-rcnn_swin-t-d4_fpn_3x_coco.py
  - Name: cascade-mask-rcnn_swin-t-lifted-d1_fpn_3x_coco
    In Collection: Equivariant
    Config: configs/equivariant_swin/cascade-mask-rcnn_swin-t-lifted-d1_fpn_3x_coco.py
  - Name: equivariant-upernet_swin-t-d4_160k_ade20k-512x512
    In Collection: Equivariant
    Config: configs/equivariant_swin/equivariant-upernet_swin-t-d4_160k_ade20k-512x512.py
  - Name: equivariant-upernet_swin-t-lifted-d1_160k_ade20k-512x512
    In Collection: Equivariant
    Config: configs/equivariant_swin/equivariant-upernet_swin-t-lifted-d1_160k_ade20k-512x512.py
  - Name: vit-c1_patternnet-256x256
    In Collection: Equivariant
    Config: configs/equivariant_vit/vit-c1_patternnet-256x256.py
  - Name: vit-c4_patternnet-256x256
    In Collection: Equivariant
    Config: configs/equivariant_vit/vit-c4_patternnet-256x256.py
  - Name: vit-c6_patternnet-256x256
    In Collection: Equivariant
    Config: configs/equivariant_vit/vit-c6_patternnet-256x256.py
  - Name: vit-d1_patternnet-256x256
    In Collection: Equivariant
    Config: configs/equivariant_vit/vit-d1_patternnet-256x256.py
  - Name: vit-d4_patternnet-256x256
    In Collection: Equivariant
    Config: configs/equivariant_vit/vit-d4_patternnet-256x256.py
  - Name: vit-d6_patternnet-256x256
    In Collection: Equivariant
    Config: configs/equivariant_vit/vit-d6_patternnet-256x256.py
  - Name: cascade-mask-rcnn_swin-micro_fpn_cpu_coco
    In Collection: Small
    Config: configs/cascade_rcnn/cascade-mask-rcnn_swin-micro_fpn_cpu_coco.py
  - Name: cascade-mask-rcnn_swin-micro_fpn_shapes
    In Collection: Small
    Config: configs/demo/cascade-mask-rcnn_swin-micro_fpn_shapes.py
  - Name: upernet_swin-micro_shapes
    In Collection: Small
    Config: configs/demo/upernet_swin-micro_shapes.py
  - Name: equivariant-upernet_swin-micro-d4_cpu_ade20k-128x128
    In Collection: Small
    Config: configs/equivariant_swin/equivariant-upernet_swin-micro-d4_cpu_ade20k-128x128.py
  - Name: reppoints-v2_swin-micro_bifpn_cpu_coco
    In Collection: Small
    Config: configs/reppoints_v2/reppoints-v2_swin-micro_bifpn_cpu_coco.py
  - Name: upernet_swin-micro_cpu_ade20k-128x128
    In Collection: Small
    Config: configs/upernet/upernet_swin-micro_cpu_ade20k-128x128.py
  - Name: cascade-mask-rcnn_swin-t_fpn_finetune
    In Collection: Finetuning
    Config: configs/finetune/cascade-mask-rcnn_swin-t_fpn_finetune.py
  - Name: upernet_swin-t_finetune
    In Collection: Finetuning
    Config: configs/finetune/upernet_swin-t_finetune.py
  - Name: swin-t_finetune
    In Collection: Finetuning
    Config: configs/finetune/swin-t_finetune.py
