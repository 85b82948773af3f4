// Window attention, read from and written to the un-partitioned map.
#include "attention.h"

bool mmswin_attention(Team team, const AttentionShape& shape, float scale, const float* qkv,
                      const float* table, const float* pad_value, float* out) {
  const Attention attention(shape, scale, qkv, pad_value);
  return share_tasks(team, attention.tasks(), [&](Tasks& tasks) {
    Scratch scratch;
    HeadWindow window(attention, scratch, out);
    if (scratch.failed()) return;
    for (Index task; tasks.take(task);) {
      window.for_each_window(task, table, [&] {
        for (Index first = 0; first < attention.slots; first += kQueryBlock) {
          const Index count = min(kQueryBlock, attention.slots - first);
          window.weigh(first, count);
          window.attend(first, count, out);
        }
      });
    }
  });
}
