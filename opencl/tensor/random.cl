// Counter-based random numbers: each is a function of the seed, the draw counter and the element's index.

// Philox4x32-10, of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3". It gives 64 of the 128
// bits.
INLINE ulong random_bits(ulong seed, ulong draw, ulong index) {
  uint a = index, b = index >> 32, c = draw, d = draw >> 32, low_key = seed, high_key = seed >> 32;
  UNROLL
  for (int pass = 0; pass < 10; ++pass) {
    const ulong first = (ulong)0xD2511F53u * a, second = (ulong)0xCD9E8D57u * c;
    a = (uint)(second >> 32) ^ b ^ low_key, b = second;
    c = (uint)(first >> 32) ^ d ^ high_key, d = first;
    low_key += 0x9E3779B9u, high_key += 0xBB67AE85u;
  }
  return (ulong)b << 32 | a;
}

// Each element has two independent words of random bits, `which` = 0 and 1.
#define BITS(which) random_bits(seed, draws + (which), index)

// UNIFORM is in [0, 1), and UNIFORM_OPEN is in (0, 1).
#if IS_DOUBLE
#define UNIFORM(which) ((BITS(which) >> 11) * 0x1p-53)
#define UNIFORM_OPEN(which) ((BITS(which) >> 11 | 1) * 0x1p-53)
#else
#define UNIFORM(which) ((int)(BITS(which) >> 40) * 0x1p-24f)
#define UNIFORM_OPEN(which) ((int)(BITS(which) >> 40 | 1) * 0x1p-24f)
#endif

// The Box-Muller transform.
#define NORMAL (sqrt(-2 * log(UNIFORM_OPEN(0))) * cospi(2 * UNIFORM(1)))
