// Working memory that lasts for one call.
#pragma once

#include <cstdlib>
#include <cstring>

#include "kernels.h"

// Each array is an allocation of its own, so that AddressSanitizer sees an overrun of any of them.
class Scratch {
 public:
  Scratch() = default;
  Scratch(const Scratch&) = delete;
  ~Scratch() {
    for (int i = 0; i < count_; ++i) std::free(arrays_[i]);
  }

  // Null if there is no memory; check failed() before using any array.
  template <class T = float>
  T* empty(Index length) {
    void* array = nullptr;
    if (count_ == kMaxArrays || posix_memalign(&array, 64, length * sizeof(T)) != 0) {
      failed_ = true;
      return nullptr;
    }
    if (length * sizeof(T) >= kHugeBytes) mmswin_advise_huge_pages(array, length * sizeof(T));
    return static_cast<T*>(arrays_[count_++] = array);
  }

  float* zeros(Index length) {
    float* array = empty(length);
    if (array) std::memset(array, 0, length * sizeof(float));
    return array;
  }

  bool failed() const { return failed_; }

 private:
  static constexpr int kMaxArrays = 24;
  static constexpr std::size_t kHugeBytes = 4 << 20;
  void* arrays_[kMaxArrays];
  int count_ = 0;
  bool failed_ = false;
};
