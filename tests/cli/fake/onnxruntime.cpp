// ONNX Runtime's providers for GPUs. The real library, which REAL_LIBRARY names, computes on the CPU, and
// this takes the place of some functions of its table. The macro AT_F is the position of function F there.
//
// Each session's settings are added to `sessions.log`. A call takes 40 us, less 10 in NHWC and 20 in a graph.
//
//   FAKE_FAULT   cpu-nodes: the provider lacks a node.   no-graph: it cannot capture the model.

#include <dlfcn.h>

#include <cstring>
#include <fstream>
#include <map>

#include "fake.h"

namespace {

using Status = void*;
using Text = const char*;

struct Settings {
  std::map<std::string, std::string> values;
  Stream* stream = nullptr;

  bool has(const std::string& key) const { return values.count(key) && values.at(key) == "1"; }
  bool has_graph() const { return has("CUDA.enable_cuda_graph") || has("TensorRT.trt_cuda_graph_enable"); }
};

void* const* real_table;
void* table[TABLE_LENGTH];
// Those of each live set of session options, session and set of run options.
std::map<const void*, Settings> settings_of;

#define REAL(name, ...) real(AT_##name, __VA_ARGS__)
template <class... Arguments>
Status real(int position, Arguments... arguments) {
  return reinterpret_cast<Status (*)(Arguments...)>(real_table[position])(arguments...);
}

Status failure(Text message) { return REAL(CreateStatus, 1, message); }

Status GetAvailableProviders(Text** names, int* count) {
  static Text all[] = {"TensorrtExecutionProvider", "CUDAExecutionProvider", "MIGraphXExecutionProvider"};
  return *names = all, *count = 3, nullptr;
}

Status ReleaseAvailableProviders(Text*, int) { return nullptr; }

Status create(Settings** provider) { return *provider = new Settings, nullptr; }

void release(Settings* provider) { delete provider; }

Status update(Settings* provider, Text* keys, Text* values, size_t count) {
  *provider = {};
  for (size_t i = 0; i < count; i++) provider->values[keys[i]] = values[i];
  return nullptr;
}

Status update_with_value(Settings* provider, Text key, Stream* stream) {
  return strcmp(key, "user_compute_stream") ? failure("no such key") : (provider->stream = stream, nullptr);
}

Status append(void* options, const std::string& name, const Settings& provider) {
  for (const auto& [key, value] : provider.values) settings_of[options].values[name + "." + key] = value;
  return settings_of[options].stream = provider.stream, nullptr;
}

Status append_cuda(void* options, Settings* provider) { return append(options, "CUDA", *provider); }

Status append_tensorrt(void* options, Settings* provider) {
  settings_of[options].values["NVIDIA_TF32_OVERRIDE"] = setting("NVIDIA_TF32_OVERRIDE");
  return append(options, "TensorRT", *provider);
}

Status SessionOptionsAppendExecutionProvider(void* options, Text name, Text* keys, Text* values,
                                             size_t count) {
  Settings provider;
  return update(&provider, keys, values, count), append(options, name, provider);
}

Status add_entry(void* options, Text key, Text value) {
  return settings_of[options].values[key] = value, nullptr;
}

void ReleaseSessionOptions(void* options) {
  settings_of.erase(options), REAL(ReleaseSessionOptions, options);
}

void ReleaseRunOptions(void* options) { settings_of.erase(options), REAL(ReleaseRunOptions, options); }

Status CreateMemoryInfo(Text name, int allocator, int, int kind, void** info) {
  if (strcmp(name, has_gpu("sm_") ? "Cuda" : "Hip")) return failure("the operands are not on the GPU");
  return REAL(CreateMemoryInfo, "Cpu", allocator, 0, kind, info);
}

template <int position, class... Source>
Status create_session(void* environment, Source... source, void* options, void** session) {
  const Settings settings = settings_of[options];
  if (fault("cpu-nodes") && settings.has("session.disable_cpu_ep_fallback"))
    return failure("nodes are assigned to the CPU");
  if (fault("no-graph") && settings.has_graph()) return failure("it cannot be captured");
  std::ofstream log("sessions.log", std::ios::app);
  for (const auto& [key, value] : settings.values) log << key << "=" << value << " ";
  log << std::endl;
  const Status status = real(position, environment, source..., options, session);
  if (!status) settings_of[*session] = settings;
  return status;
}

Status RunWithBinding(void* session, void* options, void* binding) {
  const Settings& settings = settings_of[session];
  if (!settings.stream) return REAL(RunWithBinding, session, options, binding);
  enqueue(
      settings.stream, [=] { REAL(RunWithBinding, session, options, binding); },
      40 - 10 * settings.has("CUDA.prefer_nhwc") - 20 * settings.has_graph());
  // The host's wait leaves the GPU idle.
  if (!settings_of[options].has("disable_synchronize_execution_providers")) clock_ms += 1;
  return nullptr;
}

struct Base {
  void* const* (*api)(unsigned);
  Text (*version)();
};

const Base& real_base() {
  static const auto entry = dlsym(dlopen(REAL_LIBRARY, RTLD_LAZY), "OrtGetApiBase");
  return *reinterpret_cast<const Base* (*)()>(entry)();
}

#define REPLACE(name, ...) table[AT_##name] = reinterpret_cast<void*>(__VA_ARGS__)
#define REPLACE_NAMESAKE(name) REPLACE(name, name)

void* const* api(unsigned version) {
  real_table = real_base().api(version);
  memcpy(table, real_table, sizeof table);
  REPLACE_NAMESAKE(GetAvailableProviders), REPLACE_NAMESAKE(ReleaseAvailableProviders);
  REPLACE_NAMESAKE(ReleaseSessionOptions), REPLACE_NAMESAKE(ReleaseRunOptions);
  REPLACE_NAMESAKE(CreateMemoryInfo), REPLACE_NAMESAKE(RunWithBinding);
  REPLACE_NAMESAKE(SessionOptionsAppendExecutionProvider);
  REPLACE(SessionOptionsAppendExecutionProvider_CUDA_V2, append_cuda);
  REPLACE(SessionOptionsAppendExecutionProvider_TensorRT_V2, append_tensorrt);
  REPLACE(CreateCUDAProviderOptions, create), REPLACE(CreateTensorRTProviderOptions, create);
  REPLACE(ReleaseCUDAProviderOptions, release), REPLACE(ReleaseTensorRTProviderOptions, release);
  REPLACE(UpdateCUDAProviderOptions, update), REPLACE(UpdateTensorRTProviderOptions, update);
  REPLACE(UpdateCUDAProviderOptionsWithValue, update_with_value);
  REPLACE(UpdateTensorRTProviderOptionsWithValue, update_with_value);
  REPLACE(AddSessionConfigEntry, add_entry), REPLACE(AddRunConfigEntry, add_entry);
  REPLACE(
      CreateSession, +[](void* environment, Text path, void* options, void** session) {
        return create_session<AT_CreateSession, Text>(environment, path, options, session);
      });
  REPLACE(
      CreateSessionFromArray, +[](void* environment, Text bytes, size_t size, void* options, void** session) {
        return create_session<AT_CreateSessionFromArray, Text, size_t>(environment, bytes, size, options,
                                                                       session);
      });
  return table;
}

}  // namespace

extern "C" const void* OrtGetApiBase() {
  static const Base base = {api, real_base().version};
  return &base;
}
