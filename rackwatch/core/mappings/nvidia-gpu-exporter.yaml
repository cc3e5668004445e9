# utkuozdemir/nvidia_gpu_exporter: nvidia-smi's query fields, with bytes, hertz, seconds and ratios
# for units. Its per-reason flags and its Xid counts are read without being listed here.
version: 1
relabel:
  nvidia_smi_gpu_info: {name: model_name}
metrics:
  gpu:
    temperature_c: [nvidia_smi_temperature_gpu]
    memory_temperature_c: [nvidia_smi_temperature_memory]
    temperature_margin_c: [nvidia_smi_temperature_gpu_tlimit]
    fan_speed_pct: [{name: nvidia_smi_fan_speed_ratio, scale: 100}]
    power_w:
      - nvidia_smi_power_draw_watts
      - nvidia_smi_power_draw_average_watts
      - nvidia_smi_power_draw_instant_watts
    power_limit_w: [nvidia_smi_enforced_power_limit_watts, nvidia_smi_power_limit_watts]
    energy_j_total: [nvidia_smi_energy_joules_total]
    sm_clock_mhz:
      - {name: nvidia_smi_clocks_current_sm_clock_hz, scale: 1.0e-6}
      - {name: nvidia_smi_clocks_current_graphics_clock_hz, scale: 1.0e-6}
    sm_clock_max_mhz:
      - {name: nvidia_smi_clocks_max_sm_clock_hz, scale: 1.0e-6}
      - {name: nvidia_smi_clocks_max_graphics_clock_hz, scale: 1.0e-6}
    memory_clock_mhz: [{name: nvidia_smi_clocks_current_memory_clock_hz, scale: 1.0e-6}]
    performance_state: [nvidia_smi_pstate]
    clock_event_reasons:
      - nvidia_smi_clocks_event_reasons_active
      - nvidia_smi_clocks_throttle_reasons_active
    power_cap_s_total: [nvidia_smi_clocks_event_reasons_counters_sw_power_cap_seconds]
    sw_thermal_s_total: [nvidia_smi_clocks_event_reasons_counters_sw_thermal_slowdown_seconds]
    hw_thermal_s_total: [nvidia_smi_clocks_event_reasons_counters_hw_thermal_slowdown_seconds]
    power_brake_s_total: [nvidia_smi_clocks_event_reasons_counters_hw_power_brake_slowdown_seconds]
    utilization_pct: [{name: nvidia_smi_utilization_gpu_ratio, scale: 100}]
    memory_utilization_pct: [{name: nvidia_smi_utilization_memory_ratio, scale: 100}]
    encoder_utilization_pct: [{name: nvidia_smi_utilization_encoder_ratio, scale: 100}]
    decoder_utilization_pct: [{name: nvidia_smi_utilization_decoder_ratio, scale: 100}]
    memory_used_mib: [{name: nvidia_smi_memory_used_bytes, scale: &per_mib 9.5367431640625e-7}]
    memory_free_mib: [{name: nvidia_smi_memory_free_bytes, scale: *per_mib}]
    memory_total_mib: [{name: nvidia_smi_memory_total_bytes, scale: *per_mib}]
    ecc_corrected_total: [nvidia_smi_ecc_errors_corrected_volatile_total]
    ecc_uncorrected_total: [nvidia_smi_ecc_errors_uncorrected_volatile_total]
    ecc_corrected_lifetime_total: [nvidia_smi_ecc_errors_corrected_aggregate_total]
    ecc_uncorrected_lifetime_total: [nvidia_smi_ecc_errors_uncorrected_aggregate_total]
    sram_threshold_exceeded: [nvidia_smi_ecc_errors_uncorrected_aggregate_sram_threshold_exceeded]
    row_remaps_corrected_total: [nvidia_smi_remapped_rows_correctable]
    row_remaps_uncorrected_total: [nvidia_smi_remapped_rows_uncorrectable]
    row_remap_pending: [nvidia_smi_remapped_rows_pending]
    row_remap_failed: [nvidia_smi_remapped_rows_failure]
    retired_pages_corrected_total: [nvidia_smi_retired_pages_single_bit_ecc_count]
    retired_pages_uncorrected_total: [nvidia_smi_retired_pages_double_bit_count]
    fabric_state: [nvidia_smi_fabric_state]
    pcie_link_width: [nvidia_smi_pcie_link_width_current]
    pcie_link_width_max: [nvidia_smi_pcie_link_width_max]
    pcie_link_generation: [nvidia_smi_pcie_link_gen_gpucurrent, nvidia_smi_pcie_link_gen_current]
    pcie_link_generation_max: [nvidia_smi_pcie_link_gen_max]
    pcie_tx_bytes_per_s: [nvidia_smi_pcie_throughput_tx_bytes_per_second]
    pcie_rx_bytes_per_s: [nvidia_smi_pcie_throughput_rx_bytes_per_second]
    mig_enabled: [nvidia_smi_mig_mode_current]
    recovery_action: [nvidia_smi_gpu_recovery_action]
  host:
    smi_exit_code: [nvidia_smi_command_exit_code]
