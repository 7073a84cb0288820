// What the emulator's runtime hands to each emulated thread. The Rust side is generated from this file.
#pragma once

enum Pause {
  PAUSE_FOR_WAVE,
  PAUSE_FOR_BLOCK,
  PAUSE_FOR_CLUSTER,
  PAUSE_FOR_OTHERS,  // the thread is polling for another block
  PAUSE_MISALIGNED,  // a fault: the thread is never resumed
};

// Where a wave's lanes see each other's registers. Lanes write the two sides in turn, so that one pause for
// each instruction is enough.
struct alignas(64) Exchange {
  unsigned sides[2][1024];
};

struct Lane {
  unsigned thread, block;
  unsigned side;
  char* lds;
  char* const* block_group_lds;  // the LDS of each block in this block group
  Exchange* exchange;
  const void* fiber;
  void (*pause)(const void* fiber, Pause why);
};
