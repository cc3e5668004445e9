# NVIDIA DCGM: each field's long-standing name, its name from DCGM 4.6, its `dcgmi dmon` tag and
# its number. The labels are dcgm-exporter's, and those that Prometheus and Kubernetes add.
version: 1
labels:
  node: [hostname, node, kubernetes_node, node_name, nodename, host, host_name, instance]
  gpu: [gpu, gpu_index, index, minor_number]
  uuid: [uuid, gpu_uuid]
  pci: [pci_bus_id]
  serial: [serial, DCGM_FI_DEV_SERIAL]
  model: [modelName, model_name, DCGM_FI_DEV_NAME]
  driver: [DCGM_FI_DRIVER_VERSION, driver_version]
  rack: [rack]
  cdu: [cdu]
part_labels: [nvlink, link, link_id, lane, port]
ignored_labels: [
  job, endpoint, service, cluster, prometheus, prometheus_replica, replica, __replica__, app,
  pod, pod_name, pod_uid, namespace, pod_namespace, container, container_name, hpc_job,
  GPU_I_ID, GPU_I_PROFILE, GPU_CI_ID, vgpu, err_code, err_msg,
]
metrics:
  gpu:
    temperature_c: [DCGM_FI_DEV_GPU_TEMP, DCGM_FI_DEV_GPU_TEMP_CELSIUS, TMPTR, field_150]
    memory_temperature_c:
      - DCGM_FI_DEV_MEMORY_TEMP
      - DCGM_FI_DEV_MEMORY_TEMP_CELSIUS
      - MMTMP
      - field_140
    temperature_margin_c:
      - DCGM_FI_DEV_GPU_TEMP_LIMIT
      - DCGM_FI_DEV_GPU_TEMP_MARGIN_CELSIUS
      - GTLIMIT
      - field_153
    fan_speed_pct: [DCGM_FI_DEV_FAN_SPEED, FANSP, field_191]
    power_w:
      - DCGM_FI_DEV_POWER_USAGE
      - DCGM_FI_DEV_BOARD_POWER_WATTS
      - POWER
      - field_155
      - DCGM_FI_DEV_POWER_USAGE_INSTANT
      - field_157
    power_limit_w:
      - DCGM_FI_DEV_ENFORCED_POWER_LIMIT
      - DCGM_FI_DEV_BOARD_POWER_LIMIT_ENFORCED_WATTS
      - EPLMT
      - field_164
      - DCGM_FI_DEV_POWER_MGMT_LIMIT
      - DCGM_FI_DEV_POWER_MANAGEMENT_LIMIT
      - PMLMT
      - field_160
    energy_j_total:
      - {name: DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION, scale: 1.0e-3}
      - {name: TOTEC, scale: 1.0e-3}
      - {name: field_156, scale: 1.0e-3}
    sm_clock_mhz: [DCGM_FI_DEV_SM_CLOCK, SMCLK, field_100]
    sm_clock_max_mhz: [DCGM_FI_DEV_MAX_SM_CLOCK, SMMAX, field_113]
    memory_clock_mhz: [DCGM_FI_DEV_MEM_CLOCK, MMCLK, field_101]
    performance_state: [DCGM_FI_DEV_PSTATE, PSTAT, field_190]
    clock_event_reasons:
      - DCGM_FI_DEV_CLOCKS_EVENT_REASONS
      - DCGM_FI_DEV_CLOCK_THROTTLE_REASONS
      - DVCCTR
      - field_112
    # The tags PVIOL and TVIOL are left out: nvidia-smi dmon uses them for other units.
    power_cap_s_total:
      - {name: DCGM_FI_DEV_CLOCKS_EVENT_REASON_SW_POWER_CAP_NS, scale: 1.0e-9}
      - {name: field_1420, scale: 1.0e-9}
      - {name: DCGM_FI_DEV_POWER_VIOLATION, scale: 1.0e-9}
      - {name: field_240, scale: 1.0e-9}
    sw_thermal_s_total:
      - {name: DCGM_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN_NS, scale: 1.0e-9}
      - {name: field_1422, scale: 1.0e-9}
      - {name: DCGM_FI_DEV_THERMAL_VIOLATION, scale: 1.0e-9}
      - {name: field_241, scale: 1.0e-9}
    hw_thermal_s_total:
      - {name: DCGM_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN_NS, scale: 1.0e-9}
      - {name: field_1423, scale: 1.0e-9}
    power_brake_s_total:
      - {name: DCGM_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN_NS, scale: 1.0e-9}
      - {name: field_1424, scale: 1.0e-9}
    utilization_pct: [DCGM_FI_DEV_GPU_UTIL, DCGM_FI_DEV_GPU_UTIL_RATIO, GPUTL, field_203]
    memory_utilization_pct: [DCGM_FI_DEV_MEM_COPY_UTIL, MCUTL, field_204]
    encoder_utilization_pct: [DCGM_FI_DEV_ENC_UTIL, ECUTL, field_206]
    decoder_utilization_pct: [DCGM_FI_DEV_DEC_UTIL, DCUTL, field_207]
    engine_active_ratio:
      - DCGM_FI_PROF_GR_ENGINE_ACTIVE
      - DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO
      - GRACT
      - field_1001
    sm_active_ratio: [DCGM_FI_PROF_SM_ACTIVE, DCGM_FI_PROF_SM_UTIL_RATIO, SMACT, field_1002]
    sm_occupancy_ratio:
      - DCGM_FI_PROF_SM_OCCUPANCY
      - DCGM_FI_PROF_SM_OCCUPANCY_RATIO
      - SMOCC
      - field_1003
    tensor_active_ratio:
      - DCGM_FI_PROF_PIPE_TENSOR_ACTIVE
      - DCGM_FI_PROF_TENSOR_UTIL_RATIO
      - TENSO
      - field_1004
    dram_active_ratio: [DCGM_FI_PROF_DRAM_ACTIVE, DCGM_FI_PROF_DRAM_UTIL_RATIO, DRAMA, field_1005]
    memory_total_mib: [DCGM_FI_DEV_FB_TOTAL, FBTTL, field_250]
    memory_free_mib: [DCGM_FI_DEV_FB_FREE, FBFRE, field_251]
    memory_used_mib: [DCGM_FI_DEV_FB_USED, FBUSD, field_252]
    ecc_corrected_total: [DCGM_FI_DEV_ECC_SBE_VOL_TOTAL, ESVTL, field_310]
    ecc_uncorrected_total: [DCGM_FI_DEV_ECC_DBE_VOL_TOTAL, EDVTL, field_311]
    ecc_corrected_lifetime_total: [DCGM_FI_DEV_ECC_SBE_AGG_TOTAL, ESATL, field_312]
    ecc_uncorrected_lifetime_total: [DCGM_FI_DEV_ECC_DBE_AGG_TOTAL, EDATL, field_313]
    sram_threshold_exceeded: [DCGM_FI_DEV_THRESHOLD_SRM, DCGM_FI_DEV_SRAM_EXCEEDED, field_346]
    retired_pages_corrected_total: [DCGM_FI_DEV_RETIRED_SBE, RPSBE, field_390]
    retired_pages_uncorrected_total: [DCGM_FI_DEV_RETIRED_DBE, RPDBE, field_391]
    row_remaps_uncorrected_total:
      - DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS
      - DCGM_FI_DEV_ROW_REMAP_UNCORRECTABLE_TOTAL
      - URMPS
      - field_393
    row_remaps_corrected_total:
      - DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS
      - DCGM_FI_DEV_ROW_REMAP_CORRECTABLE_TOTAL
      - CRMPS
      - field_394
    row_remap_failed: [DCGM_FI_DEV_ROW_REMAP_FAILURE, DCGM_FI_DEV_ROW_REMAP_FAILED, RRF, field_395]
    row_remap_pending:
      - DCGM_FI_DEV_ROW_REMAP_PENDING
      - RRP
      - field_396
      - DCGM_FI_DEV_RETIRED_PENDING
      - DCGM_FI_DEV_PAGE_RETIRED_PENDING
      - field_392
    # On Hopper the totals may be blank. Fields 497 to 499 stand in, but count link 0 alone.
    nvlink_crc_flit_errors_total:
      - DCGM_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL
      - DCGM_FI_DEV_NVLINK_CRC_FLIT_ERROR_TOTAL
      - field_409
      - DCGM_FI_DEV_NVLINK_ERROR_DL_CRC
      - DCGM_FI_DEV_NVLINK_CRC_ERROR_TOTAL
      - field_497
    nvlink_crc_data_errors_total:
      - DCGM_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL
      - DCGM_FI_DEV_NVLINK_CRC_DATA_ERROR_TOTAL
      - field_419
    nvlink_replays_total:
      - DCGM_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL
      - DCGM_FI_DEV_NVLINK_REPLAY_ERROR_TOTAL
      - field_429
      - DCGM_FI_DEV_NVLINK_ERROR_DL_REPLAY
      - DCGM_FI_DEV_NVLINK_REPLAY_TOTAL
      - field_499
    nvlink_recoveries_total:
      - DCGM_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL
      - DCGM_FI_DEV_NVLINK_RECOVERY_ERROR_TOTAL
      - field_439
      - DCGM_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS
      - DCGM_FI_DEV_NVLINK_RECOVERY_EVENT_TOTAL
      - field_1213
      - DCGM_FI_DEV_NVLINK_ERROR_DL_RECOVERY
      - DCGM_FI_DEV_NVLINK_RECOVERY_TOTAL
      - field_498
    nvlink_errors_total:
      - DCGM_FI_DEV_NVLINK_COUNT_RX_ERRORS
      - DCGM_FI_DEV_NVLINK_RX_ERROR_TOTAL
      - field_1206
    nvlink_symbol_errors_total:
      - DCGM_FI_DEV_NVLINK_COUNT_RX_SYMBOL_ERRORS
      - DCGM_FI_DEV_NVLINK_RX_SYMBOL_ERROR_TOTAL
      - field_1214
    nvlink_tx_bytes_per_s: [DCGM_FI_PROF_NVLINK_TX_BYTES, NVLTX, field_1011]
    nvlink_rx_bytes_per_s: [DCGM_FI_PROF_NVLINK_RX_BYTES, NVLRX, field_1012]
    fabric_state: [DCGM_FI_DEV_FABRIC_MANAGER_STATUS, FMSTA, field_170]
    # DCGM's error codes are negative.
    fabric_status:
      - {name: DCGM_FI_DEV_FABRIC_MANAGER_ERROR_CODE, scale: -1}
      - {name: DCGM_FI_DEV_FABRIC_MANAGER_ERROR, scale: -1}
      - {name: FMFRC, scale: -1}
      - {name: field_171, scale: -1}
    fabric_health_mask: [DCGM_FI_DEV_FABRIC_HEALTH_MASK, field_174]
    pcie_replays_total:
      - DCGM_FI_DEV_PCIE_REPLAY_COUNTER
      - DCGM_FI_DEV_PCIE_REPLAY_TOTAL
      - RPCTR
      - field_202
    pcie_link_generation_max: [DCGM_FI_DEV_PCIE_MAX_LINK_GEN, field_235]
    pcie_link_width_max: [DCGM_FI_DEV_PCIE_MAX_LINK_WIDTH, field_236]
    pcie_link_generation: [DCGM_FI_DEV_PCIE_LINK_GEN, PCILG, field_237]
    pcie_link_width: [DCGM_FI_DEV_PCIE_LINK_WIDTH, PCILW, field_238]
    pcie_tx_bytes_per_s: [DCGM_FI_PROF_PCIE_TX_BYTES, PCITX, field_1009]
    pcie_rx_bytes_per_s: [DCGM_FI_PROF_PCIE_RX_BYTES, PCIRX, field_1010]
    mig_enabled: [DCGM_FI_DEV_MIG_MODE, field_67]
    recovery_action:
      - DCGM_FI_DEV_GET_GPU_RECOVERY_ACTION
      - DCGM_FI_DEV_GPU_RECOVERY_ACTION
      - field_1523
