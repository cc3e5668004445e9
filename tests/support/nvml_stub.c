/* A stand-in for libnvidia-ml.so.1. NVIDIA's own header checks its signatures and structs.
 * nvml_stub.py steers it through a shared file, which NVML_STUB names. */
#include <fcntl.h>
#include <nvml.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

enum { AMPERE, HOPPER, BLACKWELL, VOLTA };
enum { LINKS = 18 };

typedef struct {
  int slot, card, open_error, error, power_error, hang, xid, pid, mig, links_down;
  int zeroed, not_persistent, fabric_state, fabric_status, fabric_mask, fabric_summary;
  int recovery_action, remap_pending, remap_failed, sram_exceeded, cluster, ecc_off;
} Gpu;

typedef struct {
  int count, family, driver_major, driver_minor, init_error, init_hang, one_lock, crash;
  int field_calls, fields_asked, shutdowns;
  Gpu gpus[16];
} Machine;

static volatile Machine *machine;
static unsigned watched, turns;

static nvmlReturn_t enter(volatile Gpu *gpu) {
  if (machine->crash) abort();
  for (int held = 1; held;) {
    held = gpu->hang;
    for (int i = 0; machine->one_lock && i < machine->count; i++) held |= machine->gpus[i].hang;
    if (held) usleep(10000);
  }
  return gpu->error;
}

#define GPU ((volatile Gpu *)device)
#define ENTER do { nvmlReturn_t status = enter(GPU); if (status) return status; } while (0)
#define NEEDS(condition) if (!(condition)) return NVML_ERROR_NOT_SUPPORTED
#define UINT(name, value) \
  nvmlReturn_t name(nvmlDevice_t device, unsigned *out) { ENTER; *out = (value); return 0; }
#define TEXT(name, ...) \
  nvmlReturn_t name(nvmlDevice_t device, char *out, unsigned size) { \
    ENTER; snprintf(out, size, __VA_ARGS__); return 0; }

nvmlReturn_t nvmlInitWithFlags(unsigned flags) {
  int file = open(getenv("NVML_STUB"), O_RDWR);
  flock(file, LOCK_SH); /* So that a stand-in for nvidia-smi can tell that there is a client. */
  machine = mmap(NULL, sizeof(Machine), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  while (machine->init_hang) usleep(10000);
  return machine->init_error;
}
nvmlReturn_t nvmlShutdown(void) { machine->shutdowns++; return 0; }
const char *nvmlErrorString(nvmlReturn_t status) { return "stub error"; }
nvmlReturn_t nvmlSystemGetDriverVersion(char *out, unsigned size) {
  snprintf(out, size, "%d.%d.07", machine->driver_major, machine->driver_minor);
  return 0;
}
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) { *count = machine->count; return 0; }
nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
  *device = (nvmlDevice_t)&machine->gpus[index];
  return machine->gpus[index].open_error;
}
nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
  ENTER;
  snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", 0x1a + 0x10 * GPU->slot);
  return 0;
}
TEXT(nvmlDeviceGetUUID, "GPU-%08x-0000-4000-8000-000000000000", GPU->card)
TEXT(nvmlDeviceGetSerial, "165%010d", GPU->card)
TEXT(nvmlDeviceGetName, "Stub GPU")
TEXT(nvmlDeviceGetVbiosVersion, "96.00.74.00.01")

#ifdef OLD_DRIVER
nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor,
                                      unsigned *out) { ENTER; *out = 60 + GPU->slot; return 0; }
nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device,
                                                       unsigned long long *out) {
  ENTER; *out = nvmlClocksEventReasonSwPowerCap; return 0;
}
nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t device, nvmlGpuFabricInfo_t *out) {
  ENTER; out->state = GPU->fabric_state; out->status = GPU->fabric_status; return 0;
}
#else
nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t *out) {
  ENTER;
  if (out->version != nvmlTemperature_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  out->temperature = 60 + GPU->slot;
  return 0;
}
nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long *out) {
  ENTER; *out = nvmlClocksEventReasonSwPowerCap; return 0;
}
nvmlReturn_t nvmlDeviceGetMarginTemperature(nvmlDevice_t device, nvmlMarginTemperature_t *out) {
  ENTER;
  if (out->version != nvmlMarginTemperature_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  out->marginTemperature = 27 - GPU->slot;
  return 0;
}
nvmlReturn_t nvmlDeviceGetSramEccErrorStatus(nvmlDevice_t device, nvmlEccSramErrorStatus_t *out) {
  ENTER;
  if (out->version != nvmlEccSramErrorStatus_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  out->aggregateUncBucketOther = 7;
  out->bThresholdExceeded = GPU->sram_exceeded;
  return 0;
}
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t *out) {
  ENTER;
  if (out->version != (machine->family == BLACKWELL ? nvmlGpuFabricInfo_v3 : nvmlGpuFabricInfo_v2))
    return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  out->state = GPU->fabric_state;
  out->status = GPU->fabric_status;
  out->clusterUuid[15] = GPU->cluster;
  out->healthMask = GPU->fabric_mask;
  if (out->version == nvmlGpuFabricInfo_v3) out->healthSummary = GPU->fabric_summary;
  return 0;
}
nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t *out) {
  out->isSupportedDevice = machine->family != AMPERE;
  return 0;
}
nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *sample) { *sample = calloc(1, 8); return 0; }
nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t sample) {
  ENTER; *(unsigned *)sample = ++turns; return 0;
}
nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *query) {
  unsigned first = *(unsigned *)query->sample1, second = *(unsigned *)query->sample2;
  if (query->version != NVML_GPM_METRICS_GET_VERSION || !first || first >= second)
    return NVML_ERROR_INVALID_ARGUMENT;
  for (unsigned i = 0; i < query->numMetrics; i++) {
    query->metrics[i].nvmlReturn = NVML_SUCCESS;
    query->metrics[i].value = 30 + query->metrics[i].metricId;
  }
  return 0;
}
#endif

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *out) {
  ENTER; *out = 650000 + rand() % 1000; return GPU->power_error;
}
UINT(nvmlDeviceGetEnforcedPowerLimit, 700000)
UINT(nvmlDeviceGetCurrPcieLinkWidth, 8)
UINT(nvmlDeviceGetMaxPcieLinkWidth, 16)
UINT(nvmlDeviceGetCurrPcieLinkGeneration, 4)
UINT(nvmlDeviceGetMaxPcieLinkGeneration, 5)
UINT(nvmlDeviceGetMaxMigDeviceCount, 7)
static const unsigned ARCHITECTURES[] = {NVML_DEVICE_ARCH_AMPERE, NVML_DEVICE_ARCH_HOPPER,
                                         NVML_DEVICE_ARCH_BLACKWELL, NVML_DEVICE_ARCH_VOLTA};
UINT(nvmlDeviceGetArchitecture, ARCHITECTURES[machine->family])
nvmlReturn_t nvmlDeviceGetFanSpeed(nvmlDevice_t device, unsigned *out) { ENTER; NEEDS(0); }
nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *out) {
  ENTER; *out = type == NVML_CLOCK_SM ? 1755 : 2619; return 0;
}
nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *out) {
  ENTER; *out = 1980; return 0;
}
nvmlReturn_t nvmlDeviceGetPerformanceState(nvmlDevice_t device, nvmlPstates_t *out) {
  ENTER; *out = NVML_PSTATE_0; return 0;
}
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *out) {
  ENTER; NEEDS(!GPU->mig); out->gpu = 97; out->memory = 41; return 0;
}
nvmlReturn_t nvmlDeviceGetEncoderUtilization(nvmlDevice_t device, unsigned *out, unsigned *us) {
  ENTER; *out = 3; *us = 200000; return 0;
}
nvmlReturn_t nvmlDeviceGetDecoderUtilization(nvmlDevice_t device, unsigned *out, unsigned *us) {
  ENTER; *out = 4; *us = 200000; return 0;
}
nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *out) {
  ENTER;
  if (out->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  out->total = 80ULL << 30; out->reserved = 1ULL << 29; out->used = 1ULL << 30;
  out->free = out->total - out->reserved - out->used;
  return 0;
}
nvmlReturn_t nvmlDeviceGetPersistenceMode(nvmlDevice_t device, nvmlEnableState_t *out) {
  ENTER; *out = GPU->not_persistent ? NVML_FEATURE_DISABLED : NVML_FEATURE_ENABLED; return 0;
}
nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *now, unsigned *pending) {
  ENTER; *now = *pending = GPU->mig > 0; return 0;
}
nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                 nvmlDevice_t *out) {
  return (int)index < GPU->mig ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                     nvmlProcessInfo_t *out) {
  ENTER;
  if (GPU->mig) return NVML_ERROR_NO_PERMISSION;
  unsigned room = *count, pid = GPU->pid;
  *count = pid > 0;
  if (room < *count) return NVML_ERROR_INSUFFICIENT_SIZE;
  if (pid) out->pid = pid;
  return 0;
}

/* A counter's value is its field's id, so a test can tell which fields went into a metric. */
static nvmlReturn_t field(volatile Gpu *gpu, nvmlFieldValue_t *entry) {
  unsigned id = entry->fieldId, link = entry->scopeId;
  int family = machine->family, down = (int)link < gpu->links_down;
  entry->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
  entry->value.ullVal = id;
#define SMALL(number) entry->valueType = NVML_VALUE_TYPE_UNSIGNED_INT; \
  entry->value.ullVal = 0xdeadbeef00000000; entry->value.uiVal = (number); return 0
  switch (id) {
  case NVML_FI_DEV_MEMORY_TEMP: SMALL(70);
  case NVML_FI_DEV_NVLINK_LINK_COUNT: SMALL(LINKS);
  case NVML_FI_DEV_NVLINK_GET_STATE:
    SMALL(down ? NVML_NVLINK_STATE_INACTIVE
               : link % 2 ? NVML_NVLINK_STATE_SLEEP : NVML_NVLINK_STATE_ACTIVE);
  case NVML_FI_DEV_REMAPPED_PENDING: SMALL(gpu->remap_pending);
  case NVML_FI_DEV_REMAPPED_FAILURE: SMALL(gpu->remap_failed);
  case NVML_FI_DEV_GET_GPU_RECOVERY_ACTION: SMALL(gpu->recovery_action);
  case NVML_FI_DEV_ECC_SBE_VOL_TOTAL:
  case NVML_FI_DEV_ECC_DBE_VOL_TOTAL: NEEDS(!gpu->ecc_off); /* Falls through. */
  case NVML_FI_DEV_TOTAL_ENERGY_CONSUMPTION: if (gpu->zeroed) entry->value.ullVal = 0; break;
  case NVML_FI_DEV_RETIRED_SBE:
  case NVML_FI_DEV_RETIRED_DBE: NEEDS(0);
  case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX:
  case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX: NEEDS(family != BLACKWELL && link == UINT32_MAX); break;
  case NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL ... NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL:
    NEEDS(family == AMPERE); break;
  case NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY ... NVML_FI_DEV_NVLINK_ERROR_DL_CRC:
    NEEDS(family == HOPPER && link < LINKS && !down); break;
  case NVML_FI_DEV_NVLINK_COUNT_XMIT_PACKETS ... NVML_FI_DEV_NVLINK_COUNT_SYMBOL_BER:
    NEEDS(family == BLACKWELL && link < LINKS && !down); break;
  }
  return 0;
}
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *entries) {
  ENTER;
  machine->field_calls++;
  machine->fields_asked += count;
  for (int i = 0; i < count; i++) entries[i].nvmlReturn = field(GPU, &entries[i]);
  return 0;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) { *set = (nvmlEventSet_t)&watched; return 0; }
nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t set) {
  NEEDS(types == nvmlEventTypeXidCriticalError);
  __sync_fetch_and_or(&watched, 1u << (GPU - machine->gpus));
  return 0;
}
nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned timeout_ms) {
  for (int i = 0; i < machine->count; i++)
    if (watched >> i & 1 && machine->gpus[i].xid) {
      event->device = (nvmlDevice_t)&machine->gpus[i];
      event->eventType = nvmlEventTypeXidCriticalError;
      event->eventData = machine->gpus[i].xid;
      machine->gpus[i].xid = 0;
      return 0;
    }
  return NVML_ERROR_TIMEOUT;
}
