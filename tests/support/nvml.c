/* A stand-in for libnvidia-ml.so.1. It answers from a state file that nvml.py writes. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* The state file. nvml.py mirrors everything down to State. */

enum { MAX_GPUS = 16, MAX_INSTANCES = 7, MAX_PROCESSES = 64, MAX_XIDS = 256 };
enum { HANG = -1, CRASH = -2 };
enum { COMPUTE_PROCESS, GRAPHICS_PROCESS, MPS_CLIENT };
enum {
    INIT, SHUTDOWN, COUNT, HANDLE, UUID, NAME, MEMORY_V1, MEMORY_V2, CAPABILITY,
    COMPUTE_V2, COMPUTE_V3, GRAPHICS_V2, GRAPHICS_V3, ECC, REMAPPED_ROWS,
    MIG_MODE, MIG_COUNT, MIG_HANDLE, P2P, TOPOLOGY,
    EVENT_CREATE, EVENT_FREE, EVENT_REGISTER, EVENT_WAIT,
    MINOR, COMPUTE_MODE, FABRIC, MPS, INSTANCE_ID, DRIVER_VERSION, UTILISATION,
    FIELDS, RETIRED_PAGES, NUMA_NODE, PROCESS_UTILISATION, CALLS
};

typedef struct {
    uint32_t live, pid, kind, utilisation;
    uint64_t memory;
} Process;

typedef struct {
    uint32_t present, gpu_instance, compute_instance;
    int32_t lost, faults[CALLS];
    char uuid[96], name[96];
    uint64_t memory, reserved, used;
    Process processes[MAX_PROCESSES];
} Device;

typedef struct {
    Device devices[1 + MAX_INSTANCES]; /* the whole GPU, then its MIG instances */
    uint64_t ecc_errors;
    uint32_t major, minor, remap_failed, remap_pending, mig;
    uint32_t node, compute_mode, fabric_state, fabric_status, utilisation;
    uint32_t recovery_action, retirement_pending, numa_node;
    uint32_t nvlink[MAX_GPUS], level[MAX_GPUS];
    uint32_t xid_count, xids[MAX_XIDS], xid_instances[MAX_XIDS];
} Gpu;

typedef struct {
    uint32_t changes, count, chatter, branch, init_ms, calls;
    int32_t faults[CALLS];
    Gpu gpus[MAX_GPUS];
} State;

/* NVML's own types and codes. */

enum {
    SUCCESS = 0, UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6,
    INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9, TIMEOUT = 10, NO_MEMORY = 20,
    ARGUMENT_VERSION_MISMATCH = 25
};
enum { EVENT_XID = 8, ECC_UNCORRECTED = 1, P2P_NVLINK = 2, P2P_OK = 0, P2P_NOT_SUPPORTED = 5 };

enum { FIELD_RECOVERY_ACTION = 230, UNSIGNED_INT = 1 };
typedef char *Handle;
typedef struct { uint64_t total, free, used; } Memory;
typedef struct { uint32_t version; uint64_t total, reserved, free, used; } Memory2;
typedef struct { uint32_t pid; uint64_t memory; uint32_t instance, compute_instance; } ProcessInfo;
typedef struct { uint32_t pid; uint64_t at; uint32_t sm, memory, encoder, decoder; } ProcessSample;
typedef struct { Handle device; uint64_t type, data; uint32_t instance, compute_instance; } Event;
typedef struct { char cluster[16]; uint32_t status, clique; uint8_t state; } Fabric;
typedef struct { uint32_t version; Fabric fabric; } Fabric2;
typedef struct { uint32_t id, scope; int64_t at, latency; int type, status; uint64_t value; } Field;
typedef struct { uint32_t registered[MAX_GPUS], delivered[MAX_GPUS]; } EventSet;

/* A test may link in its own. */
#define REPLACEABLE __attribute__((weak))
#define TRY(call) do { int code_ = (call); if (code_) return code_; } while (0)

static State *state;
static char state_path[PATH_MAX];
static int users, is_counting;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* A handle is an address in here, which says what it stands for. */
static char handles[MAX_GPUS][1 + MAX_INSTANCES];

static unsigned index_of(Handle h) { return (h - handles[0]) / sizeof handles[0]; }
static unsigned slot_of(Handle h) { return (h - handles[0]) % sizeof handles[0]; }
static Gpu *gpu_of(Handle h) { return &state->gpus[index_of(h)]; }
static Device *device_of(Handle h) { return &gpu_of(h)->devices[slot_of(h)]; }

/* Waiting. A futex, because polling would show in a measurement of idle CPU. */

static uint32_t changes(void) { return __atomic_load_n(&state->changes, __ATOMIC_ACQUIRE); }

static void wait_for_change(uint32_t seen, int64_t ms)
{
    struct timespec limit = {ms / 1000, ms % 1000 * 1000000};
    syscall(SYS_futex, &state->changes, FUTEX_WAIT, seen, &limit, NULL, 0);
}

/* For nvml.py. */
void announce_change(State *changed)
{
    __atomic_add_fetch(&changed->changes, 1, __ATOMIC_RELEASE);
    syscall(SYS_futex, &changed->changes, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

/* What every call does first. */

static int suffer(const volatile int32_t *fault)
{
    for (;;) {
        uint32_t seen = changes();
        int code = *fault;
        if (code == CRASH) {
            prctl(PR_SET_DUMPABLE, 0); /* leave no core file */
            raise(SIGSEGV);
        }
        if (code != HANG)
            return code;
        wait_for_change(seen, 60000);
    }
}

static int enter(int call)
{
    if (!users && call != INIT)
        return UNINITIALIZED;
    if (is_counting)
        __atomic_add_fetch(&state->calls, 1, __ATOMIC_RELAXED);
    if (state->chatter) {
        dprintf(STDOUT_FILENO, "\n\nNVML: chatter on stdout\n\n");
        dprintf(STDERR_FILENO, "\n\nNVML: chatter on stderr\n\n");
    }
    return suffer(&state->faults[call]);
}

static int check(int call, Handle h)
{
    if ((uintptr_t)h - (uintptr_t)handles >= sizeof handles || !device_of(h)->present)
        return INVALID_ARGUMENT;
    TRY(gpu_of(h)->devices[0].lost);
    TRY(device_of(h)->lost);
    return suffer(&device_of(h)->faults[call]);
}

static int enter_device(int call, Handle h)
{
    TRY(enter(call));
    return check(call, h);
}

/* For calls that take a whole GPU, not a MIG instance. */
static int enter_gpu(int call, Handle h)
{
    TRY(enter_device(call, h));
    return slot_of(h) ? INVALID_ARGUMENT : SUCCESS;
}

/* Start and stop. */

static int map_state(void)
{
    Dl_info self;
    char host[256] = "", path[PATH_MAX];
    if (!dladdr(&state, &self) || !strrchr(self.dli_fname, '/'))
        return DRIVER_NOT_LOADED;
    int folder = strrchr(self.dli_fname, '/') - self.dli_fname;
    gethostname(host, sizeof host - 1);
    snprintf(path, sizeof path, "%.*s/%s.state", folder, self.dli_fname, host);
    if (access(path, F_OK))
        snprintf(path, sizeof path, "%.*s/default.state", folder, self.dli_fname);
    if (!strcmp(path, state_path))
        return SUCCESS;

    struct stat file;
    void *mapped = MAP_FAILED;
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (!(is_counting = fd >= 0))
        fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return DRIVER_NOT_LOADED;
    if (!fstat(fd, &file) && file.st_size == sizeof(State))
        mapped = mmap(NULL, sizeof(State), PROT_READ | is_counting * PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    if (mapped == MAP_FAILED)
        return DRIVER_NOT_LOADED;
    state = mapped; /* an earlier mapping stays: a hung thread may still be reading it */
    strcpy(state_path, path);
    return SUCCESS;
}

/* Keep a file named after this process for as long as it has the library open. */
static void add_users(int change)
{
    char path[PATH_MAX + 32];
    pthread_mutex_lock(&lock);
    users += change;
    snprintf(path, sizeof path, "%s.open/%d", state_path, getpid());
    if (users)
        mknod(path, S_IFREG | 0644, 0);
    else
        unlink(path);
    pthread_mutex_unlock(&lock);
}

int nvmlInitWithFlags(unsigned flags)
{
    (void)flags;
    pthread_mutex_lock(&lock);
    int code = users ? SUCCESS : map_state();
    pthread_mutex_unlock(&lock);
    TRY(code);
    TRY(enter(INIT));
    if (!users)
        usleep(state->init_ms * 1000);
    add_users(1);
    return SUCCESS;
}

int nvmlShutdown(void)
{
    TRY(enter(SHUTDOWN));
    add_users(-1);
    return SUCCESS;
}

/* pynvml asks only about codes that it has no text for. */
const char *nvmlErrorString(int code)
{
    static __thread char text[32];
    snprintf(text, sizeof text, "NVML error %d", code);
    return text;
}

/* Identity. */

int nvmlSystemGetDriverVersion(char *version, unsigned size)
{
    TRY(enter(DRIVER_VERSION));
    snprintf(version, size, "%u.86.15", state->branch);
    return SUCCESS;
}

int nvmlDeviceGetMinorNumber(Handle h, unsigned *minor)
{
    TRY(enter_gpu(MINOR, h));
    *minor = gpu_of(h)->node;
    return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
    TRY(enter(COUNT));
    *count = state->count;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle *h)
{
    TRY(enter(HANDLE));
    if (index >= state->count)
        return INVALID_ARGUMENT;
    TRY(check(HANDLE, handles[index]));
    *h = handles[index];
    return SUCCESS;
}

static int copy_text(char *to, unsigned size, const char *text)
{
    return (unsigned)snprintf(to, size, "%s", text) < size ? SUCCESS : INSUFFICIENT_SIZE;
}

int nvmlDeviceGetUUID(Handle h, char *uuid, unsigned size)
{
    TRY(enter_device(UUID, h));
    return copy_text(uuid, size, device_of(h)->uuid);
}

int nvmlDeviceGetName(Handle h, char *name, unsigned size)
{
    TRY(enter_device(NAME, h));
    return copy_text(name, size, device_of(h)->name);
}

int nvmlDeviceGetCudaComputeCapability(Handle h, int *major, int *minor)
{
    TRY(enter_gpu(CAPABILITY, h));
    *major = gpu_of(h)->major;
    *minor = gpu_of(h)->minor;
    return SUCCESS;
}

/* Use. A GPU in MIG mode answers for its instances too. */

static unsigned last_slot(Handle h)
{
    return !slot_of(h) && gpu_of(h)->mig ? MAX_INSTANCES : slot_of(h);
}

static uint64_t used_memory(Handle h)
{
    uint64_t used = 0, usable = device_of(h)->memory - device_of(h)->reserved;
    for (unsigned slot = slot_of(h); slot <= last_slot(h); slot++) {
        Device *device = &gpu_of(h)->devices[slot];
        used += device->used;
        for (Process *p = device->processes; p < device->processes + MAX_PROCESSES; p++)
            if (p->live && p->memory != UINT64_MAX)
                used += p->memory;
    }
    return used < usable ? used : usable;
}

int nvmlDeviceGetMemoryInfo(Handle h, Memory *memory)
{
    TRY(enter_device(MEMORY_V1, h));
    memory->total = device_of(h)->memory;
    memory->used = device_of(h)->reserved + used_memory(h);
    memory->free = memory->total - memory->used;
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(Handle h, Memory2 *memory)
{
    TRY(enter_device(MEMORY_V2, h));
    if (memory->version != (2 << 24 | sizeof *memory))
        return ARGUMENT_VERSION_MISMATCH;
    memory->total = device_of(h)->memory;
    memory->reserved = device_of(h)->reserved;
    memory->used = used_memory(h);
    memory->free = memory->total - memory->reserved - memory->used;
    return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(Handle h, unsigned rates[2])
{
    TRY(enter_device(UTILISATION, h));
    rates[0] = rates[1] = gpu_of(h)->utilisation;
    return gpu_of(h)->mig ? NOT_SUPPORTED : SUCCESS;
}

/* Like the real one, it has no sample of an idle process. */
int nvmlDeviceGetProcessUtilization(Handle h, ProcessSample *to, unsigned *count, uint64_t since)
{
    TRY(enter_gpu(PROCESS_UTILISATION, h));
    unsigned room = to ? *count : 0, found = 0;
    for (Process *p = device_of(h)->processes; p < device_of(h)->processes + MAX_PROCESSES; p++)
        if (p->live && p->utilisation && found++ < room)
            to[found - 1] = (ProcessSample){.pid = p->pid, .at = since + 1, .sm = p->utilisation};
    *count = found;
    return !found ? NOT_FOUND : found > room ? INSUFFICIENT_SIZE : SUCCESS;
}

static int list_processes(int call, Handle h, unsigned *count, ProcessInfo *infos)
{
    TRY(enter_device(call, h));
    unsigned graphics = call == GRAPHICS_V2 || call == GRAPHICS_V3;
    unsigned kind = call == MPS ? MPS_CLIENT : graphics ? GRAPHICS_PROCESS : COMPUTE_PROCESS;
    unsigned room = infos ? *count : 0, found = 0;
    for (unsigned slot = slot_of(h); slot <= last_slot(h); slot++) {
        Process *first = gpu_of(h)->devices[slot].processes;
        for (Process *p = first; p < first + MAX_PROCESSES; p++) {
            if (!p->live || p->kind != kind)
                continue;
            if (found < room)
                infos[found] = (ProcessInfo){p->pid, p->memory, slot ? slot : ~0u, slot ? 0 : ~0u};
            found++;
        }
    }
    *count = found;
    return found > room ? INSUFFICIENT_SIZE : SUCCESS;
}

#define PROCESS_LIST(function, call) \
    int function(Handle h, unsigned *n, ProcessInfo *to) { return list_processes(call, h, n, to); }

PROCESS_LIST(nvmlDeviceGetComputeRunningProcesses_v2, COMPUTE_V2)
PROCESS_LIST(nvmlDeviceGetComputeRunningProcesses_v3, COMPUTE_V3)
PROCESS_LIST(nvmlDeviceGetGraphicsRunningProcesses_v2, GRAPHICS_V2)
PROCESS_LIST(nvmlDeviceGetGraphicsRunningProcesses_v3, GRAPHICS_V3)
REPLACEABLE PROCESS_LIST(nvmlDeviceGetMPSComputeRunningProcesses_v3, MPS)

/* Health. */

/* Row remapping and MIG both came with Ampere. */
static int needs_ampere(Handle h) { return gpu_of(h)->major < 8 ? NOT_SUPPORTED : SUCCESS; }

int nvmlDeviceGetTotalEccErrors(Handle h, unsigned type, unsigned counter, uint64_t *count)
{
    (void)counter;
    TRY(enter_gpu(ECC, h));
    *count = type == ECC_UNCORRECTED ? gpu_of(h)->ecc_errors : 0;
    return SUCCESS;
}

int nvmlDeviceGetRemappedRows(Handle h, unsigned *corrected, unsigned *uncorrected,
                              unsigned *pending, unsigned *failed)
{
    TRY(enter_gpu(REMAPPED_ROWS, h));
    TRY(needs_ampere(h));
    *corrected = *uncorrected = 0;
    *pending = gpu_of(h)->remap_pending;
    *failed = gpu_of(h)->remap_failed;
    return SUCCESS;
}

/* Older GPUs retire pages, where Ampere and later remap rows. */
REPLACEABLE int nvmlDeviceGetRetiredPagesPendingStatus(Handle h, unsigned *pending)
{
    TRY(enter_gpu(RETIRED_PAGES, h));
    *pending = gpu_of(h)->retirement_pending;
    return needs_ampere(h) ? SUCCESS : NOT_SUPPORTED;
}

/* The call succeeds even for a field that the driver lacks. Each field has its own status. */
REPLACEABLE int nvmlDeviceGetFieldValues(Handle h, int count, Field *fields)
{
    TRY(enter_gpu(FIELDS, h));
    for (Field *field = fields; field < fields + count; field++) {
        int is_known = field->id == FIELD_RECOVERY_ACTION && state->branch >= 570;
        field->type = UNSIGNED_INT;
        field->status = is_known ? SUCCESS : NOT_SUPPORTED;
        field->value = gpu_of(h)->recovery_action;
    }
    return SUCCESS;
}

int nvmlDeviceGetNumaNodeId(Handle h, unsigned *node)
{
    TRY(enter_gpu(NUMA_NODE, h));
    *node = gpu_of(h)->numa_node;
    return *node ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetComputeMode(Handle h, unsigned *mode)
{
    TRY(enter_gpu(COMPUTE_MODE, h));
    *mode = gpu_of(h)->compute_mode;
    return SUCCESS;
}

REPLACEABLE int nvmlDeviceGetGpuFabricInfo(Handle h, Fabric *fabric)
{
    TRY(enter_gpu(FABRIC, h));
    *fabric = (Fabric){.status = gpu_of(h)->fabric_status, .state = gpu_of(h)->fabric_state};
    return SUCCESS;
}

REPLACEABLE int nvmlDeviceGetGpuFabricInfoV(Handle h, Fabric2 *info)
{
    return info->version >> 24 == 2 ? nvmlDeviceGetGpuFabricInfo(h, &info->fabric)
                                    : ARGUMENT_VERSION_MISMATCH;
}

/* MIG. */

int nvmlDeviceGetGpuInstanceId(Handle h, unsigned *id)
{
    TRY(enter_device(INSTANCE_ID, h));
    *id = device_of(h)->gpu_instance;
    return slot_of(h) ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetComputeInstanceId(Handle h, unsigned *id)
{
    TRY(enter_device(INSTANCE_ID, h));
    *id = device_of(h)->compute_instance;
    return slot_of(h) ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetMigMode(Handle h, unsigned *current, unsigned *pending)
{
    TRY(enter_gpu(MIG_MODE, h));
    TRY(needs_ampere(h));
    *current = *pending = gpu_of(h)->mig;
    return SUCCESS;
}

int nvmlDeviceGetMaxMigDeviceCount(Handle h, unsigned *count)
{
    TRY(enter_gpu(MIG_COUNT, h));
    *count = needs_ampere(h) ? 0 : MAX_INSTANCES;
    return SUCCESS;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Handle h, unsigned index, Handle *instance)
{
    TRY(enter_gpu(MIG_HANDLE, h));
    TRY(needs_ampere(h));
    if (index >= MAX_INSTANCES)
        return INVALID_ARGUMENT;
    Handle found = h + 1 + index;
    if (!gpu_of(h)->mig || !device_of(found)->present)
        return NOT_FOUND;
    TRY(check(MIG_HANDLE, found));
    *instance = found;
    return SUCCESS;
}

/* Links. */

int nvmlDeviceGetP2PStatus(Handle a, Handle b, unsigned capability, unsigned *status)
{
    TRY(enter_gpu(P2P, a));
    TRY(check(P2P, b));
    int linked = capability != P2P_NVLINK || gpu_of(a)->nvlink[index_of(b)];
    *status = linked ? P2P_OK : P2P_NOT_SUPPORTED;
    return SUCCESS;
}

int nvmlDeviceGetTopologyCommonAncestor(Handle a, Handle b, unsigned *level)
{
    TRY(enter_gpu(TOPOLOGY, a));
    TRY(check(TOPOLOGY, b));
    *level = gpu_of(a)->level[index_of(b)];
    return SUCCESS;
}

/* Events. Each set keeps its own place in every GPU's ring of XIDs. */

int nvmlEventSetCreate(EventSet **set)
{
    TRY(enter(EVENT_CREATE));
    *set = calloc(1, sizeof **set);
    return *set ? SUCCESS : NO_MEMORY;
}

int nvmlEventSetFree(EventSet *set)
{
    TRY(enter(EVENT_FREE));
    free(set);
    return SUCCESS;
}

int nvmlDeviceRegisterEvents(Handle h, uint64_t types, EventSet *set)
{
    TRY(enter_gpu(EVENT_REGISTER, h));
    if (!set)
        return INVALID_ARGUMENT;
    if (types & EVENT_XID && !set->registered[index_of(h)]) {
        set->delivered[index_of(h)] = gpu_of(h)->xid_count;
        set->registered[index_of(h)] = 1;
    }
    return SUCCESS;
}

int nvmlEventSetWait_v2(EventSet *set, Event *event, unsigned timeout_ms)
{
    TRY(enter(EVENT_WAIT));
    if (!set)
        return INVALID_ARGUMENT;
    for (int64_t deadline = now_ms() + timeout_ms;;) {
        uint32_t seen = changes();
        TRY(suffer(&state->faults[EVENT_WAIT]));
        for (unsigned index = 0; index < state->count; index++) {
            Gpu *gpu = &state->gpus[index];
            if (set->registered[index] && set->delivered[index] < gpu->xid_count) {
                unsigned at = set->delivered[index]++ % MAX_XIDS;
                *event = (Event){handles[index], EVENT_XID, gpu->xids[at], gpu->xid_instances[at], ~0u};
                return SUCCESS;
            }
        }
        int64_t left = deadline - now_ms();
        if (left <= 0)
            return TIMEOUT;
        wait_for_change(seen, left);
    }
}
