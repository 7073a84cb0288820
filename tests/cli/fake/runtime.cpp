// The HIP runtime, the CUDA driver, and NVML.

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <sstream>
#include <utility>
#include <vector>

#include "../../../hip/recurrence.h"
#include "fake.h"
#include "setup_kernels.h"

// Tests read these: counts of calls that allocate or wait and of frees, and the GPU of the last launch.
extern "C" {
int fake_slow_calls = 0, fake_frees = 0, fake_launched_on = -1;
}

namespace {

using Graph = std::vector<Work>;

struct Event {
  double time = 0;
  Stream* captured_on = nullptr;
  // HIP before 6.4.1 keeps an event's nodes where it is recorded with none, and those may be long gone.
  Graph* nodes_of = nullptr;
  bool has_fence = false;
};

constexpr int OUT_OF_MEMORY = 2, NO_DEVICE = 100, NOT_IN_CAPTURE = 900, INVALIDATED = 901, UNJOINED = 904,
              CUS = 8;
// No machine has this domain, so no real card's sensors are read.
constexpr char PCI_ID[] = "FFFE:FE:1F.7";

Graph* capture = nullptr;
std::vector<Stream*> forked;
// Unless a capture is relaxed, a call that allocates, frees or waits for the device fails and invalidates it.
bool is_capture_strict = false, is_capture_invalidated = false;

bool invalidates_capture() { return is_capture_invalidated |= is_capture_strict, is_capture_strict; }

// Waiting for work that is being captured invalidates the capture in any mode.
int wait_for(bool is_captured) {
  fake_slow_calls++, is_capture_invalidated |= is_captured;
  return is_captured ? NOT_IN_CAPTURE : 0;
}

std::vector<std::string> archs() {
  std::vector<std::string> all;
  std::istringstream list(setting("FAKE_ARCH"));
  for (std::string arch; getline(list, arch, ',');) all.push_back(arch);
  return all;
}

int write_arch_name(char* to, int device) {
  return sprintf(to, "%s:xnack-", archs()[device].c_str()) < 0 ? INVALID : 0;
}

// Each CU runs one block at a time, for 900 ticks of every 1000, on a clock that is about to wrap.
void write_timestamps(Timestamp* timestamps, unsigned blocks, unsigned first_tick) {
  for (unsigned block = 0; timestamps && block < blocks; block++) {
    const unsigned start = fault("stamps") ? 0 : first_tick + 1000 * (block / CUS) + block % 2 - 500;
    timestamps[block] = {start, fault("stamps") ? 0 : start + 900, 100 + 3 * (block % CUS)};
  }
}

template <class T>
T& element(Matrix matrix, long row, long col) {
  return static_cast<T*>(const_cast<void*>(matrix.start))[row * matrix.row_stride + col * matrix.col_stride];
}

// A float of 8 or 16 bits. Its codes up to `top` are the finite magnitudes.
struct Format {
  int digits, bias, top, sign;
};

Format format_of(Type type) {
  switch (type) {
    case F16:
      return {10, 15, 0x7bff, 0x8000};
    case BF16:
      return {7, 127, 0x7f7f, 0x8000};
    case E4M3:
      return {3, 7, 0x7e, 0x80};
    case E5M2:
      return {2, 15, 0x7b, 0x80};
    case E4M3_FNUZ:
      return {3, 8, 0x7f, 0x80};
    default:
      return {2, 16, 0x7f, 0x80};
  }
}

// Here a GEMM reads the experts' row counts itself, but only once the kernel that builds their table has run.
bool has_expert_table = false;

// Computes what our GEMM kernels would.
void compute(const Launch& launch) {
  const auto type = type_of_tag;
  const auto product = [&](const ProblemDesc& desc, int m, long first, long first_of_b) {
    const Matrix bias = {
        desc.c.bias_kind == BIAS_NONE ? nullptr : desc.c.bias + first_of_b * desc.c.bias_stride_bytes,
        type(desc.c.dtype), desc.c.bias_kind == BIAS_BY_ROW, desc.c.bias_kind != BIAS_BY_ROW};
    multiply(m, desc.n, desc.k, desc.c.alpha,
             {desc.a.start + first * desc.a.batch_stride_bytes, type(launch.dtype), desc.a.line_stride,
              desc.a.k_stride},
             {desc.b.start + first_of_b * desc.b.batch_stride_bytes, type(launch.dtype), desc.b.k_stride,
              desc.b.line_stride},
             desc.c.beta,
             {desc.c.start + first * desc.c.batch_stride_bytes, type(desc.c.dtype), desc.c.row_stride, 1},
             {bias, desc.c.activation == ACTIVATION_RELU, desc.c.activation == ACTIVATION_GELU});
  };
  if (launch.row_counts && !std::exchange(has_expert_table, false)) return;
  for (long i = 0, row = 0; i < launch.descriptor_count; i++) {
    if (launch.row_counts) {
      product(launch.descriptors[launch.descriptor_count], launch.row_counts[i], row, i);
      row += launch.row_counts[i];
    } else {
      for (long p = 0; p < launch.descriptors[i].count; p++)
        product(launch.descriptors[i], launch.descriptors[i].m, p, p);
    }
  }
}

// Each block takes 0.3 us, and 0.1 us for each 4,096 multiply-adds of its tile and 64 of its K. It starts on
// the CU that is free first.
double blocks_us(const Launch& launch, unsigned blocks) {
  double ends[CUS] = {};
  for (unsigned block = 0, i = 0; block < blocks; block++) {
    while (i + 1 < launch.descriptor_count && launch.descriptors[i + 1].first_block <= block) i++;
    const ProblemDesc& desc = launch.descriptors[i];
    const double k = std::min(desc.k, desc.slice_k);
    *std::min_element(ends, ends + CUS) +=
        0.3 + 0.1 * k * (desc.tile_rows * desc.tile_cols / 4096.0 + 1 / 64.0);
  }
  return *std::max_element(ends, ends + CUS);
}

// Launches of a network follow one another.
void write_next_timestamps(Timestamp* timestamps, unsigned blocks) {
  static unsigned ticks = 0;
  write_timestamps(timestamps, blocks, std::exchange(ticks, ticks + 1000 * (blocks / CUS + 2)));
}

// `co_resident` is how many blocks are sure to be resident at once.
int launch_on(Stream* stream, const std::string* kernel, unsigned blocks, void* argument, double microseconds,
              unsigned co_resident = 1) {
  if (fault("abort:" + *kernel) || (fault("once:" + *kernel) && fopen("aborted", "wx"))) abort();
  while (fault("hang:" + *kernel)) pause();
  if (fault("wrong:" + *kernel)) return enqueue(stream, [] {});
  if (*kernel == "table_upload") return enqueue_setup_kernel(stream, upload_chunk, argument);
  if (*kernel == "expert_table_builder") return enqueue_setup_kernel(stream, build_expert_table, argument);
  if (*kernel == "biases") return enqueue_setup_kernel(stream, add_biases, argument);
  if (fault("launch")) microseconds += 100.0 / blocks;
  if (const bool is_persistent = kernel->find("persistent") == 0;
      is_persistent || kernel->find("cells") == 0) {
    const Recurrence layer = *static_cast<Recurrence*>(argument);
    const bool waits_for_all = layer.block_groups.exchange == THROUGH_MEMORY;
    if (is_persistent && co_resident != (waits_for_all ? blocks : layer.block_groups.blocks.value))
      return INVALID;
    return enqueue(
        stream,
        [=] {
          if (!fault("idle"))
            compute_recurrence(layer, is_persistent), write_next_timestamps(layer.timestamps, blocks);
        },
        microseconds);
  }
  const Launch launch = *static_cast<Launch*>(argument);
  if (fault("direct") && launch.windows && launch.windows->kind == WINDOW_PRODUCT) microseconds *= 10;
  return enqueue(
      stream,
      [=] {
        if (setting("FAKE_CLOCK") == "blocks" && !launch.mappings && !launch.row_counts)
          clock_ms += blocks_us(launch, blocks) / 1000;
        if (fault("idle")) return;
        const bool is_of_network = launch.windows || launch.mappings;
        if (is_of_network) {
          compute_layers(launch);
        } else if (*kernel == "experts") {
          has_expert_table = true;
        } else {
          compute(launch);
        }
        is_of_network ? write_next_timestamps(launch.timestamps, blocks)
                      : write_timestamps(launch.timestamps, blocks, 0);
      },
      microseconds);
}

struct Configuration {
  unsigned blocks, other_sizes[6];
  Stream* stream;
  struct {
    int id, unused, values[16];
  }* attribute;
  unsigned attributes;
};

// The GPU that a thread has chosen: on CUDA, a stack of them.
thread_local std::vector<int> chosen = {0};

}  // namespace

double get(Matrix from, long row, long col) {
  if (from.type == F64) return element<double>(from, row, col);
  if (from.type == F32) return element<float>(from, row, col);
  if (from.type == I32) return element<int>(from, row, col);
  if (from.type == I8) return element<signed char>(from, row, col);
  const auto [digits, bias, top, sign] = format_of(from.type);
  const int bits =
      sign == 0x80 ? element<unsigned char>(from, row, col) : element<unsigned short>(from, row, col);
  const int size = bits % sign, exponent = size >> digits;
  const int mantissa = size % (1 << digits) + (exponent ? 1 << digits : 0);
  if (size > top || (from.type >= E4M3_FNUZ && bits == sign)) return NAN;
  return std::ldexp(bits & sign ? -mantissa : mantissa, std::max(exponent, 1) - bias - digits);
}

// On overflow, an 8-bit float saturates and a 16-bit one becomes infinite.
void set(Matrix to, long row, long col, double value) {
  if (to.type == F64) return void(element<double>(to, row, col) = value);
  if (to.type == F32) return void(element<float>(to, row, col) = value);
  if (to.type == I32) return void(element<int>(to, row, col) = std::lrint(value));
  const auto [digits, bias, top, sign] = format_of(to.type);
  if (std::isnan(value) && sign != 0x80) return void(element<unsigned short>(to, row, col) = 0x7fff);
  const int exponent = std::clamp(std::ilogb(value), 1 - bias, bias + 1);
  const long size =
      std::lrint(std::ldexp(std::abs(value), digits - exponent)) + ((exponent + bias - 1) << digits);
  const int of_sign = value < 0 && size > 0 ? sign : 0;
  if (sign == 0x80) return void(element<unsigned char>(to, row, col) = std::min<long>(size, top) | of_sign);
  element<unsigned short>(to, row, col) = std::min<long>(size, top + 1) | of_sign;
}

const std::vector<float> HALVES = [] {
  std::vector<float> all(2 << 16);
  for (unsigned i = 0; i < all.size(); i++) {
    const unsigned short bits = i;
    all[i] = get({&bits, i >> 16 ? BF16 : F16}, 0, 0);
  }
  return all;
}();

Type type_of_tag(int tag) {
  return tag == TYPE_F64 ? F64 : tag == TYPE_F32 ? F32 : tag == TYPE_BF16 ? BF16 : F16;
}

int enqueue(Stream* stream, Work work, double microseconds) {
  if (!stream || stream->is_invalidated) return INVALID;
  microseconds += fault(stream->is_capturing ? "graph" : "queue");
  const Work timed = [=] { work(), clock_ms += microseconds / 1000; };
  stream->release();
  stream->is_joined = false;
  stream->is_capturing ? capture->push_back(timed) : timed();
  return 0;
}

// A graph has streams of its own, whose number is set apart from that of the queues.
double time_share(const Stream* stream) {
  int queues = queues_in("GPU_MAX_HW_QUEUES");
  if (stream->is_side && queues > 4 && fault("crowded")) abort();
  if (!stream->is_side || !getenv("FAKE_QUEUES")) return 1;
  if (stream->is_capturing) queues = std::min(queues, queues_in("DEBUG_HIP_FORCE_GRAPH_QUEUES"));
  return queues > queues_in("FAKE_QUEUES") ? 2 : 4.0 / queues;
}

void multiply(int m, int n, int k, double alpha, Matrix a, Matrix b, double beta, Matrix c,
              Epilogue epilogue) {
  if (fault("power") && m * n * k > 0 && get(a, 0, 0) != 0 && get(b, 0, 0) != 0) clock_ms += 0.005;
  if (fault("zeros")) alpha = 0;
  // Decoding takes far longer than multiplying, so each element is decoded once.
  std::vector<double> of_a(a.type == F32 ? 0 : long{m} * k), of_b(a.type == F32 ? 0 : k);
  for (size_t i = 0; i < of_a.size(); i++) of_a[i] = get(a, i / k, i % k);
  for (int col = 0; col < n; col++) {
    for (size_t i = 0; i < of_b.size(); i++) of_b[i] = get(b, i, col);
    for (int row = 0; row < m; row++) {
      double sum = 0;
      // The tests that time this are in f32, and it must finish before the timer's gate opens.
      if (a.type == F32) {
        float partials[4] = {};
        int i = 0;
        for (; i + 4 <= k; i += 4) {
#pragma GCC unroll 4
          for (int e = 0; e < 4; e++)
            partials[e] += element<float>(a, row, i + e) * element<float>(b, i + e, col);
        }
        for (; i < k; i++) sum += element<float>(a, row, i) * element<float>(b, i, col);
        for (float partial : partials) sum += partial;
      } else {
        for (int i = 0; i < k; i++) sum += of_a[long{row} * k + i] * of_b[i];
      }
      double x = alpha * sum + (beta == 0 ? 0 : beta * get(c, row, col));
      if (epilogue.bias.start) x += get(epilogue.bias, row, col);
      if (epilogue.has_relu) x = std::max(x, 0.0);
      if (epilogue.has_gelu) x *= (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
      set(c, row, col, epilogue.scale * x);
    }
  }
}

// clang-format off
ONE(hipInit, (unsigned), return has_gpu("gfx") ? 0 : NO_DEVICE)
ONE(cuInit, (unsigned), return has_gpu("sm_") ? 0 : NO_DEVICE)
ONE(hipRuntimeGetVersion, (int* version), return give(version, FAKE_ROCM * 10000000))
ONE(cuDriverGetVersion, (int* version), return give(version, 13000))
ONE(hipGetErrorName, (int), return "hipErrorFake")
ONE(cuGetErrorName, (int, const char** name), return give(name, "CUDA_ERROR_FAKE"))
ONE(hipSetDevice, (int device), return give(&chosen.back(), device))
BOTH(hipGetDevice, cuCtxGetDevice, (int* device), return give(device, chosen.back()))
ONE(cuDevicePrimaryCtxRetain, (long* context, int device), return give(context, device))
ONE(cuCtxPushCurrent_v2, (long context), chosen.push_back(context); return 0)
ONE(cuCtxPopCurrent_v2, (void**), chosen.pop_back(); return 0)
BOTH(hipDeviceSynchronize, cuCtxSynchronize, (), return wait_for(capture))
BOTH(hipGetLastError, cudaGetLastError, (), return std::exchange(last_error, 0))
ONE(hipDeviceGetAttribute, (int* value, int attribute, int device),
    const int INTEGRATED = 16, CU_COUNT = 63, CLOCK_KILOHERTZ = 10017, COOPERATES = 10;
    if (attribute == COOPERATES) return give(value, !fault("lonely"));
    if (attribute == CU_COUNT && getenv("FAKE_CUS")) return give(value, atoi(getenv("FAKE_CUS")));
    if (attribute == INTEGRATED) return give(value, fault("integrated") && device == 0);
    return give(value, attribute == CU_COUNT ? CUS : attribute == CLOCK_KILOHERTZ ? 1000000 : 0))
#if FAKE_ROCM < 6
ONE(hipGetDeviceProperties, (char* properties, int device), return write_arch_name(properties + 396, device))
#else
ONE(hipGetDevicePropertiesR0600, (char* properties, int device), return write_arch_name(properties + 1160, device))
#endif
ONE(cuDeviceGetAttribute, (int* value, int attribute, int),
    const int CU_COUNT = 16, MAJOR = 75, MINOR = 76, COOPERATES = 95, version = atoi(getenv("FAKE_ARCH") + 3);
    if (attribute == COOPERATES) return give(value, !fault("lonely"));
    return give(value, attribute == MAJOR ? version / 10 : attribute == MINOR ? version % 10 : attribute == CU_COUNT ? CUS : 0))
BOTH(hipGetDeviceCount, cuDeviceGetCount, (int* count), return give(count, archs().size()))
BOTH(hipDeviceGet, cuDeviceGet, (int* device, int index), return give(device, index))
BOTH(hipDeviceGetName, cuDeviceGetName, (char* name, int, int), strcpy(name, "Fake GPU"); return 0)
BOTH(hipDeviceGetPCIBusId, cuDeviceGetPCIBusId, (char* id, int capacity, int), snprintf(id, capacity, "%s", PCI_ID); return 0)
BOTH(hipDeviceTotalMem, cuDeviceTotalMem_v2, (size_t* bytes, int), return give(bytes, 1 << 30))

BOTH(hipMalloc, cuMemAlloc_v2, (void** start, size_t bytes),
     fake_slow_calls++; return invalidates_capture() ? NOT_IN_CAPTURE : posix_memalign(start, 256, bytes) ? OUT_OF_MEMORY : 0)
BOTH(hipHostMalloc, cuMemHostAlloc, (void** start, size_t bytes), return hipMalloc(start, bytes))
BOTH(hipHostFree, cuMemFreeHost, (void* start), return invalidates_capture() ? NOT_IN_CAPTURE : (free(start), 0))
BOTH(hipFree, cuMemFree_v2, (void* start), return invalidates_capture() ? NOT_IN_CAPTURE : (free(start), fake_frees++, 0))
BOTH(hipMemcpyHtoDAsync, cuMemcpyHtoDAsync_v2, (void* to, void* from, size_t bytes, Stream* stream),
     return enqueue(stream, [=] { memcpy(to, from, bytes); }))
BOTH(hipMemcpyDtoDAsync, cuMemcpyDtoDAsync_v2, (void* to, void* from, size_t bytes, Stream* stream),
     return enqueue(stream, [=] { memcpy(to, from, bytes); }))
BOTH(hipMemcpyDtoHAsync, cuMemcpyDtoHAsync_v2, (void* to, void* from, size_t bytes, Stream* stream),
     return enqueue(stream, [=] { memcpy(to, from, bytes); }))
BOTH(hipMemsetD32Async, cuMemsetD32Async, (int* to, int word, size_t count, Stream* stream),
     const Work fill = [=] { std::fill_n(to, count, word); };
     return stream->callback.joinable() ? give(&stream->held, fill) : enqueue(stream, fill))

BOTH(hipModuleLoadData, cuModuleLoadData, (void**, const char* image), 
     return memcmp(image + 1, "ELF", 3) && !strstr(image, ".target sm_80") ? INVALID : 0)
BOTH(hipModuleGetFunction, cuModuleGetFunction, (std::string** function, void*, const char* name),
     return give(function, new std::string(name)))
ONE(cuFuncSetAttribute, (void*, int, int), return 0)
BOTH(hipModuleOccupancyMaxActiveBlocksPerMultiprocessor, cuOccupancyMaxActiveBlocksPerMultiprocessor,
     (int* blocks, void*, int, size_t lds_bytes), return give(blocks, fault("occupancy") ? 99 : lds_bytes ? 65536 / lds_bytes : 1))
BOTH(hipModuleLaunchKernel, cuLaunchKernel,
     (std::string* kernel, unsigned blocks, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream* stream,
      void** arguments, void**),
     fake_launched_on = chosen.back();
     return launch_on(stream, kernel, blocks, *arguments, 5))
// Most versions of HIP cannot capture a cooperative launch.
BOTH(hipModuleLaunchCooperativeKernel, cuLaunchCooperativeKernel,
     (std::string* kernel, unsigned blocks, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream* stream, void** arguments),
     if (blocks > CUS || fault("lonely") || (stream->is_capturing && has_gpu("gfx"))) return INVALID;
     return launch_on(stream, kernel, blocks, *arguments, 5, blocks))
ONE(cuLaunchKernelEx, (Configuration* config, std::string* kernel, void** arguments, void**),
    const int CLUSTER = 4, OVERLAPS = 6;
    int overlaps = 0, cluster = 1;
    for (auto* attribute = config->attribute; attribute < config->attribute + config->attributes; attribute++) {
      if (attribute->id != CLUSTER && attribute->id != OVERLAPS) return INVALID;
      (attribute->id == CLUSTER ? cluster : overlaps) = attribute->values[0];
    }
    if (cluster > 1 && fault("lonely")) return INVALID;
    return launch_on(config->stream, kernel, config->blocks, *arguments, 5 - overlaps, cluster))
ONE(cuOccupancyMaxActiveClusters, (int* clusters, void*, Configuration*), return give(clusters, !fault("lonely")))

BOTH(hipStreamCreateWithFlags, cuStreamCreate, (Stream** stream, unsigned),
     static int count = 0;
     *stream = new Stream;
     return give(&(*stream)->is_side, count++ > 0))
extern "C" int hipStreamSynchronize(Stream* stream) { return stream->drain(), wait_for(stream->is_capturing); }
ONE(cuStreamSynchronize, (Stream* stream), return hipStreamSynchronize(stream))
BOTH(hipStreamAddCallback, cuStreamAddCallback, (Stream* stream, void (*callback)(Stream*, int, void*), void* data, unsigned),
     gates++; stream->drain(); stream->callback = std::thread(callback, stream, 0, data); return 0)
BOTH(hipLaunchHostFunc, cuLaunchHostFunc, (Stream* stream, void (*function)(void*), void* data),
     return enqueue(stream, [=] { function(data); }))
BOTH(hipEventCreateWithFlags, cuEventCreate, (Event** event, unsigned flags),
     const unsigned NO_FENCE = 0x20000000;
     if (flags & NO_FENCE && (FAKE_ROCM < 6 || !has_gpu("gfx"))) return last_error = INVALID;
     if (!(flags & NO_FENCE) && fault("no-fence")) return last_error = INVALID;
     return give(event, new Event{0, nullptr, nullptr, !(flags & NO_FENCE)}))
BOTH(hipEventRecord, cuEventRecord, (Event* event, Stream* stream),
     Graph* const nodes_of = stream->is_capturing && !capture->empty() ? capture : event->nodes_of;
     if (event->has_fence && fault("fence")) clock_ms += 0.1;
     return give(event, Event{clock_ms, stream->is_capturing ? stream : nullptr, nodes_of, event->has_fence}))
BOTH(hipEventElapsedTime, cuEventElapsedTime, (float* ms, Event* start, Event* end),
     jitter = 0.7 + 0.6 * drand48(); return give(ms, end->time - start->time))

// As on a real GPU, a stream enters a capture by waiting for it, and must be waited for before the capture ends.
BOTH(hipStreamWaitEvent, cuStreamWaitEvent, (Stream* stream, Event* event, unsigned),
     if (!event->captured_on) return 0;
     if (has_gpu("gfx") && (FAKE_ROCM < 6 || (event->nodes_of && event->nodes_of != capture))) abort();
     if (!stream->is_capturing) forked.push_back(stream);
     stream->is_capturing = event->captured_on->is_joined = true;
     return 0)
BOTH(hipStreamIsCapturing, cuStreamIsCapturing, (Stream* stream, int* status),
     return give(status, stream->is_invalidated ? 2 : stream->is_capturing))
BOTH(hipStreamBeginCapture, cuStreamBeginCapture_v2, (Stream* stream, int mode),
     const int RELAXED = 2;
     is_capture_strict = mode != RELAXED; is_capture_invalidated = stream->is_invalidated = false;
     capture = new Graph; return give(&stream->is_capturing, true))
BOTH(hipStreamEndCapture, cuStreamEndCapture, (Stream* stream, Graph** graph),
     bool are_joined = true;
     for (Stream* side : forked) are_joined &= side->is_joined, side->is_capturing = false;
     forked.clear();
     stream->is_capturing = is_capture_strict = false;
     stream->is_invalidated = is_capture_invalidated && has_gpu("gfx");
     Graph* const whole = std::exchange(capture, nullptr);
     return is_capture_invalidated ? INVALIDATED : are_joined ? give(graph, whole) : UNJOINED)
BOTH(hipGraphInstantiateWithFlags, cuGraphInstantiateWithFlags, (Graph** runnable, Graph* graph, unsigned long long),
     return give(runnable, graph))
BOTH(hipGraphLaunch, cuGraphLaunch, (Graph* graph, Stream*), for (const Work& work : *graph) work(); return 0)

ONE(nvmlInit_v2, (), return 0)
ONE(nvmlSystemGetDriverVersion, (char* text, unsigned capacity), snprintf(text, capacity, "580.1"); return 0)
ONE(nvmlDeviceGetHandleByPciBusId_v2, (const char* id, const void** device), return strcmp(id, PCI_ID) ? INVALID : give(device, PCI_ID))
ONE(nvmlDeviceGetClockInfo, (void* device, int kind, unsigned* mhz),
    const int SM = 1, MEMORY = 2;
    return device != PCI_ID ? INVALID : give(mhz, kind == SM ? 1980 : kind == MEMORY ? 2619 : 0))
ONE(nvmlDeviceGetPowerUsage, (void*, unsigned* milliwatts), return give(milliwatts, 480000))
ONE(nvmlDeviceGetEnforcedPowerLimit, (void*, unsigned* milliwatts), return give(milliwatts, 700000))
ONE(nvmlDeviceGetFieldValues, (void*, int, unsigned* field),
    const int POWER_INSTANT = 186, TYPE = 6, STATUS = 7, VALUE = 8, UNSIGNED = 1;
    field[TYPE] = UNSIGNED, field[VALUE] = 512300;
    return give(&field[STATUS], field[0] != POWER_INSTANT || fault("old-nvml")))
ONE(nvmlDeviceGetCurrentClocksThrottleReasons, (void*, unsigned long long* reasons),
    const int IDLE = 0x1, TOO_HOT = 0x20;
    return give(reasons, fault("throttle") ? TOO_HOT : IDLE))
// clang-format on
