"""The data set that generated segmentation configs name."""

from mmengine.dataset import BaseDataset

from mmswin.registry import DATASETS


@DATASETS.register_module()
class ListedPairs(BaseDataset):
    """Images and masks that ``ann_file`` lists, in mmengine's annotation format.

    mmseg's own data sets find a mask by its image's name, and allow one suffix for each.
    """

    def get_cat_ids(self, idx: int) -> list[int]:
        """The labels in a mask, by which ``ClassBalancedDataset`` repeats images."""
        return self.get_data_info(idx).get("labels", [])
