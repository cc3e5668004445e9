# Names that people give to the columns of their own files. A unit after a name, as in `temp_f`
# or `Flow (GPM)`, is understood without being listed here.
version: 1
roles:
  time:
    [timestamp, time, ts, datetime, date_time, time_stamp, timestamp_utc, time_utc, datetime_utc,
     utc, timestamp_iso, iso_time, unix_time, unix_ts, epoch, epoch_time, wall_time, sample_time,
     date, elapsed, elapsed_time, t]
  node: [node, hostname, host, node_name, host_name, node_id, server, machine]
  gpu: [gpu, gpu_index, gpu_idx, gpu_id, gpu_number, device_index, index, idx, card]
  rack: [rack, rack_name, rack_id]
  cdu: [cdu, cdu_name, cdu_id]
  uuid: [uuid, gpu_uuid]
  pci: [pci_bus_id, pci_address, bus_id, pci_id]
  serial: [serial, serial_number, gpu_serial]
  model: [gpu_model, gpu_name, model_name]
  driver: [driver_version, driver]
  firmware: [vbios_version, vbios, gpu_vbios, firmware_version, firmware]
  cluster: [cluster, cluster_name]
  job: [hpc_job, job_id, jobid, slurm_job_id, slurm_jobid]  # Never `job`, which is Prometheus's.
labels:
  cluster: [cluster, k8s_cluster, k8s_cluster_name, kubernetes_cluster, kube_cluster, cluster_name]
  firmware: [DCGM_FI_DEV_VBIOS_VERSION, vbios_version, vbios]
metrics:
  gpu:
    temperature_c:
      [gpu_temperature, gpu_temp, temp_gpu, core_temperature, core_temp, temp_junction,
       junction_temperature, temperature_junction, temp_hotspot, temperature, temp, temp_edge,
       edge_temperature, temperature_edge]
    memory_temperature_c:
      [memory_temperature, memory_temp, mem_temperature, mem_temp, temp_memory, temp_mem,
       gpu_memory_temperature, hbm_temperature, hbm_temp]
    fan_speed_pct: [fan, gpu_fan_speed]
    power_w: [gpu_power, gpu_power_draw, gpu_power_usage, power_usage, power]
    power_limit_w: [gpu_power_limit, power_cap]
    energy_j_total: [total_energy, total_energy_consumption, energy]
    sm_clock_mhz: [sm_clock, clock_sm, gpu_clock, core_clock, graphics_clock, clock]
    memory_clock_mhz: [memory_clock, mem_clock, clock_mem, clock_memory]
    clock_event_reasons: [throttle_reasons, clock_throttle_reasons, throttle_mask]
    utilization_pct: [gpu_utilization, gpu_utilisation, gpu_util, util_gpu, utilization, util]
    memory_utilization_pct: [memory_utilization, memory_util, mem_util, util_mem]
    sm_active_ratio: [sm_active]
    sm_occupancy_ratio: [sm_occupancy]
    tensor_active_ratio: [tensor_active]
    dram_active_ratio: [dram_active]
    memory_used_mib: [mem_used, gpu_memory_used, gpu_mem_used, vram_used]
    memory_free_mib: [mem_free, gpu_memory_free]
    memory_total_mib: [mem_total, gpu_memory_total, vram_total]
    ecc_corrected_total: [ecc_corrected, ecc_sbe]
    ecc_uncorrected_total: [ecc_uncorrected, ecc_dbe]
    nvlink_errors_total: [nvlink_errors]
    nvlink_tx_bytes_per_s: [nvlink_tx_bytes_s]
    nvlink_rx_bytes_per_s: [nvlink_rx_bytes_s]
    pcie_replays_total: [pcie_replays]
    pcie_tx_bytes_per_s: [pcie_tx_bytes_s]
    pcie_rx_bytes_per_s: [pcie_rx_bytes_s]
  loop:
    flow_lpm: [coolant_flow, coolant_flow_rate, flow_rate, flow]
    supply_temperature_c:
      [supply_temperature, supply_temp, coolant_supply_temperature, coolant_supply_temp]
    return_temperature_c:
      [return_temperature, return_temp, coolant_return_temperature, coolant_return_temp]
    supply_pressure_kpa: [supply_pressure]
    return_pressure_kpa: [return_pressure]
    pressure_drop_kpa: [pressure_drop, differential_pressure, delta_pressure]
    heat_removed_kw: [heat_removed]
    valve_position_pct: [valve_position]
    fluid_level_pct: [fluid_level, coolant_level]
    leak: [leak_detected]
  power:
    power_kw: [rack_power_kw, {name: rack_power_w, scale: 0.001}]
