// Asynchronous copies to shared memory, behind cp.async and <cuda_pipeline.h>. Each is made at once.
#pragma once

namespace __corral {

template <class Word> __forceinline__ void copy_word(void* to, const void* from, size_t source_bytes) {
  if (source_bytes >= sizeof(Word)) {
    *static_cast<Word*>(to) = *static_cast<const Word*>(from);
    return;
  }
  *static_cast<Word*>(to) = Word{};
#if !__CORRAL_MOCK
#pragma unroll 1
#endif
  for (u32 index = 0; index < source_bytes; ++index) static_cast<u8*>(to)[index] = static_cast<const u8*>(from)[index];
}

// Writes 4, 8 or 16 `bytes`: the first `source_bytes` from `from`, and then zeros. Both pointers are
// aligned to `bytes`.
__CORRAL_WEAK __forceinline__ void copy_async(void* to, const void* from, size_t bytes, size_t source_bytes) {
#if __CORRAL_NVIDIA
  using Word128 = uint4;
#else
  using Word128 = unsigned __int128;
#endif
  if (bytes == 16) copy_word<Word128>(to, from, source_bytes);
  else if (bytes == 8) copy_word<u64>(to, from, source_bytes);
  else if (bytes == 4) copy_word<u32>(to, from, source_bytes);
  else __trap();
}

// Closes the group of the calling thread's copies since the last call.
inline void commit_copies() {}

// Waits until at most `pending_groups` of the calling thread's latest groups are incomplete.
inline void wait_for_copies([[maybe_unused]] size_t pending_groups) {}

}  // namespace __corral
