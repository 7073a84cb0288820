// Checks for the tests of the C API.
#pragma once
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "wavefill.h"

#define EXPECT(condition) \
  if (!(condition)) printf("line %d: %s (%s)\n", __LINE__, #condition, wavefill_last_error()), exit(1)
#define OK(call) EXPECT((call) == WAVEFILL_OK)
#define REFUSED(call, text) EXPECT((call) == WAVEFILL_INVALID && strstr(wavefill_last_error(), text))
