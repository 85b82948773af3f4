# For MIM. No results or weights are listed, because these configs have not been trained in full.
Collections:
  - Name: mmswin
    README: README.md
    Paper:
      Title: "Swin Transformer: Hierarchical Vision Transformer using Shifted Windows"
      URL: https://arxiv.org/abs/2103.14030
Models:
  - Name: cascade-mask-rcnn_r50_fpn_3x_coco
    In Collection: mmswin
    Config: configs/cascade_rcnn/cascade-mask-rcnn_r50_fpn_3x_coco.py
  - Name: cascade-mask-rcnn_swin-b_fpn_3x_coco
    In Collection: mmswin
    Config: configs/cascade_rcnn/cascade-mask-rcnn_swin-b_fpn_3x_coco.py
  - Name: cascade-mask-rcnn_swin-micro_fpn_cpu_coco
    In Collection: mmswin
    Config: configs/cascade_rcnn/cascade-mask-rcnn_swin-micro_fpn_cpu_coco.py
  - Name: cascade-mask-rcnn_swin-s_fpn_3x_coco
    In Collection: mmswin
    Config: configs/cascade_rcnn/cascade-mask-rcnn_swin-s_fpn_3x_coco.py
  - Name: cascade-mask-rcnn_swin-t_fpn_3x_coco
    In Collection: mmswin
    Config: configs/cascade_rcnn/cascade-mask-rcnn_swin-t_fpn_3x_coco.py
  - Name: cascade-mask-rcnn_swinv2-b_fpn_3x_coco
    In Collection: mmswin
    Config: configs/cascade_rcnn/cascade-mask-rcnn_swinv2-b_fpn_3x_coco.py
  - Name: cascade-mask-rcnn_swinv2-s_fpn_3x_coco
    In Collection: mmswin
    Config: configs/cascade_rcnn/cascade-mask-rcnn_swinv2-s_fpn_3x_coco.py
  - Name: cascade-mask-rcnn_swinv2-t_fpn_3x_coco
    In Collection: mmswin
    Config: configs/cascade_rcnn/cascade-mask-rcnn_swinv2-t_fpn_3x_coco.py
  - Name: cascade-mask-rcnn_x101-32x4d_fpn_3x_coco
    In Collection: mmswin
    Config: configs/cascade_rcnn/cascade-mask-rcnn_x101-32x4d_fpn_3x_coco.py
  - Name: cascade-mask-rcnn_x101-64x4d_fpn_3x_coco
    In Collection: mmswin
    Config: configs/cascade_rcnn/cascade-mask-rcnn_x101-64x4d_fpn_3x_coco.py
  - Name: upernet_r101_160k_ade20k-512x512
    In Collection: mmswin
    Config: configs/upernet/upernet_r101_160k_ade20k-512x512.py
  - Name: upernet_swin-b_160k_ade20k-512x512
    In Collection: mmswin
    Config: configs/upernet/upernet_swin-b_160k_ade20k-512x512.py
  - Name: upernet_swin-b_160k_ade20k-640x640
    In Collection: mmswin
    Config: configs/upernet/upernet_swin-b_160k_ade20k-640x640.py
  - Name: upernet_swin-l_160k_ade20k-640x640
    In Collection: mmswin
    Config: configs/upernet/upernet_swin-l_160k_ade20k-640x640.py
  - Name: upernet_swin-micro_cpu_ade20k-128x128
    In Collection: mmswin
    Config: configs/upernet/upernet_swin-micro_cpu_ade20k-128x128.py
  - Name: upernet_swin-s_160k_ade20k-512x512
    In Collection: mmswin
    Config: configs/upernet/upernet_swin-s_160k_ade20k-512x512.py
  - Name: upernet_swin-t_160k_ade20k-512x512
    In Collection: mmswin
    Config: configs/upernet/upernet_swin-t_160k_ade20k-512x512.py
  - Name: upernet_swinv2-b_160k_ade20k-512x512
    In Collection: mmswin
    Config: configs/upernet/upernet_swinv2-b_160k_ade20k-512x512.py
  - Name: upernet_swinv2-s_160k_ade20k-512x512
    In Collection: mmswin
    Config: configs/upernet/upernet_swinv2-s_160k_ade20k-512x512.py
  - Name: upernet_swinv2-t_160k_ade20k-512x512
    In Collection: mmswin
    Config: configs/upernet/upernet_swinv2-t_160k_ade20k-512x512.py
  - Name: upernet_x101-32x4d_160k_ade20k-512x512
    In Collection: mmswin
    Config: configs/upernet/upernet_x101-32x4d_160k_ade20k-512x512.py
  - Name: vit-c1_patternnet-256x256
    In Collection: mmswin
    Config: configs/equivariant_vit/vit-c1_patternnet-256x256.py
  - Name: vit-c4_patternnet-256x256
    In Collection: mmswin
    Config: configs/equivariant_vit/vit-c4_patternnet-256x256.py
  - Name: vit-c6_patternnet-256x256
    In Collection: mmswin
    Config: configs/equivariant_vit/vit-c6_patternnet-256x256.py
  - Name: vit-d1_patternnet-256x256
    In Collection: mmswin
    Config: configs/equivariant_vit/vit-d1_patternnet-256x256.py
  - Name: vit-d4_patternnet-256x256
    In Collection: mmswin
    Config: configs/equivariant_vit/vit-d4_patternnet-256x256.py
  - Name: vit-d6_patternnet-256x256
    In Collection: mmswin
    Config: configs/equivariant_vit/vit-d6_patternnet-256x256.py
  - Name: cascade-mask-rcnn_swin-t-d4_fpn_3x_coco
    In Collection: mmswin
    Config: configs/equivariant_swin/cascade-mask-rcnn_swin-t-d4_fpn_3x_coco.py
  - Name: cascade-mask-rcnn_swin-t-lifted-d1_fpn_3x_coco
    In Collection: mmswin
    Config: configs/equivariant_swin/cascade-mask-rcnn_swin-t-lifted-d1_fpn_3x_coco.py
  - Name: equivariant-upernet_swin-micro-d4_cpu_ade20k-128x128
    In Collection: mmswin
    Config: configs/equivariant_swin/equivariant-upernet_swin-micro-d4_cpu_ade20k-128x128.py
  - Name: equivariant-upernet_swin-t-d4_160k_ade20k-512x512
    In Collection: mmswin
    Config: configs/equivariant_swin/equivariant-upernet_swin-t-d4_160k_ade20k-512x512.py
  - Name: equivariant-upernet_swin-t-lifted-d1_160k_ade20k-512x512
    In Collection: mmswin
    Config: configs/equivariant_swin/equivariant-upernet_swin-t-lifted-d1_160k_ade20k-512x512.py
