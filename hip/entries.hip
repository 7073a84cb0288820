// Layer 4: the entry points. The build writes `entries.inc` from the table in src/kernels/table.rs, with one
// line for each entry point of the target:
//
//   ENTRY(name, argument, max threads, registers, LDS bytes at max threads, loop with types and tiles)
//
// Where the argument is a Launch, the line is a LAUNCH_ENTRY, without it.

#include "launch.h"
#include "recurrence.h"
#include "setup.h"

// The emulator links every family into one program, and each gives the same names another meaning.
namespace WAVEFILL_UNIT {

#include "loops/convolutions.h"
#include "loops/direct.h"
#include "loops/experts.h"
#include "loops/map.h"
#include "loops/setup_kernels.h"
#include "loops/skinny.h"
#include "loops/staged.h"
#include "loops/winograd.h"
#include "recurrent/cells.h"
#include "recurrent/persistent.h"
#if defined(WAVEFILL_HOPPER)
#include "loops/pipelined.h"
#include "loops/warpgroup.h"
#elif defined(WAVEFILL_CDNA)
#include "loops/interleaved.h"
#endif

// The flag is preloaded, so that testing it does not wait for the rest of the argument.
DEVICE bool is_traced(const Launch& launch) { return launch.is_traced; }
template <class Argument>
DEVICE bool is_traced(const Argument& argument) {
  return argument.timestamps;
}

DEVICE Timestamp* timestamp_of(const Launch& launch) { return launch.timestamps + block_of(launch); }
template <class Argument>
DEVICE Timestamp* timestamp_of(const Argument& argument) {
  return argument.timestamps + block_index();
}

// A traced launch runs the same code as any other, so that it has the same occupancy.
template <int LDS_BYTES, class Loop, class Argument>
DEVICE void run_block(const Argument& launch) {
  static_assert(Loop::lds_bytes() <= LDS_BYTES, "the table gives too little LDS");
  // A whole wave stores this: a divergent branch here would cost the main loop registers.
  if (is_traced(launch) && wave_index() == 0) store_number(&timestamp_of(launch)->start, clock_ticks());
  Loop::run(launch);
  if (!is_traced(launch)) return;
  barrier();
  if (thread_index() == 0) {
    store_number(&timestamp_of(launch)->end, clock_ticks());
    store_number(&timestamp_of(launch)->cu, cu_id());
  }
}

#define ENTRY(name, Argument, threads, registers, lds_bytes, ...) \
  KERNEL(name, Argument, threads, registers, run_block<lds_bytes, __VA_ARGS__>)
#if defined(PRELOADING_KERNEL)
#define LAUNCH_ENTRY(name, threads, registers, lds_bytes, ...) \
  PRELOADING_KERNEL(name, threads, registers, run_block<lds_bytes, __VA_ARGS__>)
#else
#define LAUNCH_ENTRY(name, ...) ENTRY(name, Launch, __VA_ARGS__)
#endif
#include "entries.inc"

}  // namespace WAVEFILL_UNIT
