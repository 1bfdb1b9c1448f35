// The parts of CUDA's runtime and driver that the plugin reaches, for two devices in host memory.
//
// Work runs as late as the rules allow: only when the host waits for it, or for something that
// waits for it. So a missing wait reads stale memory, and new memory is full of NaN.

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "emulator.h"

typedef std::vector<std::function<void()>> Graph;

// One thread runs work at a time. Work may need Python's lock, so only calls that give that up may
// wait for `running`; `queueing` is never held for long.
static std::recursive_mutex running;
static std::mutex queueing;
static int depth;  // of `run_until`, in the thread that has `running`

struct Stream {
    int device;
    std::deque<std::function<void()>> work;
    std::atomic<long> queued{0}, finished{0};
    Graph* capture = nullptr;

    void run_until(long count) {
        const std::lock_guard alone(running);
        for (++depth; finished < count; ++finished) next()();
        --depth;
    }
    std::function<void()> next() {
        const std::lock_guard alone(queueing);
        auto first = std::move(work.front());
        work.pop_front();
        return first;
    }
};

extern "C" {
long emulator_waits, emulator_launches, emulator_graph_launches, emulator_is_dry;
void (*emulator_compile)();  // gives an entry to every kernel that has been launched
}

namespace {

enum { INVALID_VALUE = 1, NO_MEMORY = 2, INVALID_HANDLE = 400, NOT_READY = 600, IN_CAPTURE = 900 };
constexpr size_t INLINE_COPY_BYTES = 1 << 16;
size_t memory_bytes() { return (emulator_is_dry ? 80ul : 1ul) << 30; }

struct Allocation { size_t bytes; int device; };  // -1 for pinned host memory
struct Event { int device; Stream* stream; long count; std::shared_ptr<double> milliseconds; };
struct Code { void (*entry)(void**); const unsigned* sizes; };  // `sizes` ends with a 0
struct Kernel { int device; const Code* code; };

std::map<const char*, Allocation> allocations;
std::vector<Stream*> streams = {new Stream{0}, new Stream{1}};
size_t used[2];
thread_local int device;
const pid_t first_process = getpid();  // a forked child cannot use CUDA

Stream* resolved(Stream* stream) { return (size_t)stream <= 1 ? streams[device] : stream; }

const Allocation* allocation_of(const void* address, size_t bytes = 1) {
    auto found = allocations.upper_bound((const char*)address);
    if (found == allocations.begin()) return nullptr;
    --found;
    const bool fits = (const char*)address + bytes <= found->first + found->second.bytes;
    return fits ? &found->second : nullptr;
}

int allocate(void** address, size_t bytes, int owner) {
    static char* unbacked = (char*)(1ul << 60);
    const size_t rounded = (bytes + 511) / 512 * 512;
    if (emulator_is_dry && owner >= 0) *address = unbacked, unbacked += rounded;
    else *address = memset(aligned_alloc(512, rounded), 0xff, bytes);
    allocations[(char*)*address] = {bytes, owner};
    return 0;
}

int wait_for(Stream* stream, long count) {
    if (stream->capture) return IN_CAPTURE;
    ++emulator_waits;
    stream->run_until(count);
    return 0;
}

// Polling must end some time, so each poll lets one piece of work run, unless one is running.
int poll(Stream* stream, long count) {
    if (!stream || stream->finished >= count) return 0;
    const std::unique_lock alone(running, std::try_to_lock);
    if (alone && !depth && stream->finished < count) stream->run_until(stream->finished + 1);
    return NOT_READY;
}

}  // namespace

int enqueue(Stream* stream, std::function<void()> work) {
    if (emulator_is_dry) return 0;
    stream = resolved(stream);
    const std::lock_guard alone(queueing);
    if (stream->capture) stream->capture->push_back(work);
    else stream->work.push_back(work), ++stream->queued;
    return 0;
}

bool is_on_device(const void* address, size_t bytes) {
    const Allocation* found = allocation_of(address, bytes);
    return found && found->device == device;
}

extern "C" {

int emulator_enqueue(Stream* stream, void (*work)()) { return enqueue(stream, work); }

int cudaGetDeviceCount(int* count) { return *count = 2, 0; }
int cudaGetDevice(int* index) { return *index = device, getpid() == first_process ? 0 : 3; }
int cudaSetDevice(int index) { return index < 0 || index > 1 ? 101 : (device = index, 0); }
int cudaGetLastError() { return 0; }
int cudaDeviceGetAttribute(int* value, int attribute, int) {
    return *value = attribute == 75 ? 9 : 0, 0;  // compute capability 9.0
}
int cudaGetDeviceProperties(char* properties, int) {
    memset(properties, 0, 1000);
    properties[360] = 9;  // `major`, in CUDA 13
    return strcpy(properties, "emulator"), 0;
}
int cudaDeviceSynchronize() {
    for (Stream* stream : streams)
        if (stream->device == device && wait_for(stream, stream->queued)) return IN_CAPTURE;
    return 0;
}

int cudaMemGetInfo(size_t* free, size_t* total) {
    return *free = memory_bytes() - used[device], *total = memory_bytes(), 0;
}
int cudaMalloc(void** address, size_t bytes) {
    if (bytes > memory_bytes() - used[device]) return NO_MEMORY;
    return used[device] += bytes, allocate(address, bytes, device);
}
int cudaHostAlloc(void** address, size_t bytes, unsigned) { return allocate(address, bytes, -1); }
int cudaFree(char* address) {
    for (Stream* stream : streams) stream->run_until(stream->queued);
    const Allocation gone = allocations.extract(address).mapped();
    if (gone.device >= 0) used[gone.device] -= gone.bytes;
    if (!emulator_is_dry || gone.device < 0) free(address);
    return 0;
}
int cudaFreeHost(char* address) { return cudaFree(address); }
int cudaPointerGetAttributes(int* attributes, const void* address) {
    const Allocation* found = allocation_of(address);
    attributes[0] = !found ? 0 : found->device < 0 ? 1 : 2;
    attributes[1] = found ? found->device : -2;
    return 0;
}
int cudaMemcpyAsync(char* to, const char* from, size_t bytes, int direction, Stream* stream) {
    const bool is_upload = direction == 1;
    if (direction > 2 || !is_on_device(is_upload ? to : from, bytes)) return INVALID_VALUE;
    if (allocation_of(is_upload ? from : to, bytes))
        return enqueue(stream, [=] { memcpy(to, from, bytes); });
    if (is_upload && bytes <= INLINE_COPY_BYTES) {
        const std::vector<char> taken(from, from + bytes);
        return enqueue(stream, [=] { memcpy(to, taken.data(), bytes); });
    }
    enqueue(stream, [=] { memcpy(to, from, bytes); });
    return wait_for(resolved(stream), resolved(stream)->queued);
}

int cudaStreamCreateWithPriority(Stream** stream, unsigned flags, int) {
    streams.push_back(*stream = new Stream{device});
    return flags == 1 ? 0 : INVALID_VALUE;  // nothing here follows the default stream implicitly
}
int cudaStreamDestroy(Stream*) { return 0; }
int cudaStreamSynchronize(Stream* s) { return wait_for(resolved(s), resolved(s)->queued); }
int cudaStreamQuery(Stream* s) { return poll(resolved(s), resolved(s)->queued); }
int cudaStreamWaitEvent(Stream* stream, Event* event, unsigned) {
    return enqueue(stream, [then = *event] { then.stream->run_until(then.count); });
}

int cudaEventCreateWithFlags(Event** event, unsigned) { return *event = new Event{device}, 0; }
int cudaEventDestroy(Event* event) { return delete event, 0; }
int cudaEventRecord(Event* event, Stream* stream) {
    stream = resolved(stream);
    if (stream->capture || stream->device != event->device) return INVALID_HANDLE;
    enqueue(stream, [time = event->milliseconds = std::make_shared<double>()] {
        *time = std::chrono::steady_clock::now().time_since_epoch().count() / 1e6;
    });
    return event->stream = stream, event->count = stream->queued, 0;
}
int cudaEventQuery(Event* event) { return poll(event->stream, event->count); }
int cudaEventSynchronize(Event* event) { return wait_for(event->stream, event->count); }
int cudaEventElapsedTime(float* time, Event* start, Event* end) {
    return *time = *end->milliseconds - *start->milliseconds, 0;
}

int cudaStreamBeginCapture(Stream* stream, int) { return stream->capture = new Graph, 0; }
int cudaStreamEndCapture(Stream* stream, Graph** graph) {
    return *graph = stream->capture, stream->capture = nullptr, 0;
}
int cudaStreamIsCapturing(Stream* s, int* status) { return *status = !!resolved(s)->capture, 0; }
int cudaGraphInstantiate(Graph** made, Graph* graph, long) { return *made = new Graph(*graph), 0; }
int cudaGraphDestroy(Graph* graph) { return delete graph, 0; }
int cudaGraphExecDestroy(Graph* graph) { return delete graph, 0; }
int cudaGraphLaunch(Graph* graph, Stream* stream) {
    ++emulator_graph_launches;
    return enqueue(stream, [nodes = *graph] { for (auto& node : nodes) node(); });
}

int cuGetErrorName(int, const char** text) { return *text = "EMULATOR_ERROR", 0; }
int cuGetErrorString(int, const char** text) { return *text = "the emulator refused", 0; }
// The machine code of a module is the address of a `Code`, in decimal.
int cuModuleLoadData(Kernel** module, const char* address) {
    return *module = new Kernel{device, (const Code*)atol(address)}, 0;
}
int cuModuleGetFunction(Kernel** found, Kernel* module, const char*) { return *found = module, 0; }
int cuModuleUnload(Kernel*) { return 0; }
int cuLaunchKernel(Kernel* kernel, unsigned x, unsigned y, unsigned z, unsigned across,
                   unsigned down, unsigned deep, unsigned, Stream* stream, char** given, void**) {
    if (emulator_is_dry) return 0;
    if (kernel->device != device || resolved(stream)->device != device) return INVALID_HANDLE;
    if (x >> 31 || y >> 16 || z != 1 || deep != 1 || across * down > 1024) return INVALID_VALUE;
    std::vector<std::vector<char>> values;
    size_t bytes = 0;
    for (const unsigned* size = kernel->code->sizes; *size; bytes += *size++, ++given)
        values.emplace_back(*given, *given + *size);
    if (bytes > 4096) return INVALID_VALUE;
    ++emulator_launches;
    return enqueue(stream, [=]() mutable {
        std::vector<void*> arguments;
        for (auto& value : values) arguments.push_back(value.data());
        if (!kernel->code->entry) emulator_compile();
        if (const auto entry = kernel->code->entry)
            run_grid(entry, arguments.data(), {x, y, 1}, {across, down, 1});
    });
}

}
