# Huawei's npu-exporter for Ascend. An NPU is a device of kind `gpu`.
version: 1
labels:
  gpu: [id, npuID]
  uuid: [vdie_id]
  pci: [pcie_bus_info]
metrics:
  gpu:
    temperature_c: [npu_chip_info_temperature]
    memory_temperature_c: [npu_chip_info_hbm_temperature]
    power_w: [npu_chip_info_power]
    utilization_pct: [npu_chip_info_utilization]
    memory_utilization_pct: [npu_chip_info_hbm_bandwidth_utilization]
    memory_used_mib: [npu_chip_info_hbm_used_memory]
    memory_total_mib: [npu_chip_info_hbm_total_memory]
    sm_clock_mhz: [npu_chip_info_aicore_current_freq]
    ecc_corrected_total: [npu_chip_info_hbm_ecc_single_bit_error_cnt]
    ecc_uncorrected_total: [npu_chip_info_hbm_ecc_double_bit_error_cnt]
    ecc_corrected_lifetime_total: [npu_chip_info_hbm_ecc_total_single_bit_error_cnt]
    ecc_uncorrected_lifetime_total: [npu_chip_info_hbm_ecc_total_double_bit_error_cnt]
    retired_pages_corrected_total: [npu_chip_info_hbm_ecc_single_bit_isolated_pages_cnt]
    retired_pages_uncorrected_total: [npu_chip_info_hbm_ecc_double_bit_isolated_pages_cnt]
    healthy: [npu_chip_info_health_status]
