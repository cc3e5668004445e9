# Prometheus's node_exporter, with the NVMe series of its nvme_metrics script and of
# smartctl_exporter. A series that is combined with others also keeps its own name.
version: 1
metrics:
  host:
    boot_time_s: [node_boot_time_seconds]
    clock_s: [node_time_seconds]
    cpu_s_total: [{name: node_cpu_seconds_total, combine: sum}]
    cpu_idle_s_total: [{name: node_cpu_seconds_total, where: {mode: idle|iowait}, combine: sum}]
    temperature_c:
      - {name: node_hwmon_temp_celsius, where: {chip: .*coretemp.*}, combine: max}
      # AMD's sensor goes by the address of the CPU's own PCI function.
      - {name: node_hwmon_temp_celsius, where: {chip: 'pci0000:00_0000:00:1[89a-f]_3'}, combine: max}
      - {name: node_thermal_zone_temp, where: {type: x86_pkg_temp|cpu.thermal|acpitz}, combine: max}
    memory_total_mib: [{name: node_memory_MemTotal_bytes, scale: &per_mib 9.5367431640625e-7}]
    memory_available_mib: [{name: node_memory_MemAvailable_bytes, scale: *per_mib}]
    memory_corrupted_mib: [{name: node_memory_HardwareCorrupted_bytes, scale: *per_mib}]
    # By controller. The series by row and by channel count the same errors again.
    dimm_corrected_total: [{name: node_edac_correctable_errors_total, combine: sum}]
    dimm_uncorrected_total: [{name: node_edac_uncorrectable_errors_total, combine: sum}]
    nvme_warnings:
      - {name: nvme_critical_warning, combine: bits}
      - {name: nvme_critical_warning_total, combine: bits}
      - {name: smartctl_device_critical_warning, combine: bits}
    nvme_dead:
      - {name: node_nvme_info, where: {state: dead}, combine: sum}
      - {name: node_nvme_info, where: {state: (?!dead).*}, scale: 0, combine: sum}
    # Images, and the volumes of containers, come and go read-only by design.
    filesystems_read_only:
      - name: node_filesystem_readonly
        where: &local_disks
          device: (?!/dev/loop).*
          fstype: ext[234]|xfs|btrfs|f2fs|zfs
          mountpoint: &lasting (?!/run/|/snap/|.*/(kubelet|docker|containerd|containers)/).*
        combine: sum
    filesystems_writable:
      - {name: node_filesystem_readonly, where: *local_disks, equals: 0, combine: sum}
    filesystems_failed:
      - name: node_filesystem_device_error
        where:
          fstype: ext[234]|xfs|btrfs|f2fs|zfs|nfs4?|lustre|gpfs|beegfs|ceph|wekafs
          mountpoint: *lasting
          device_error: (?!.*(permission denied|not permitted|no such file)).*
        combine: sum
    raid_disks: [{name: node_md_disks_required, combine: sum}]
    raid_disks_active: [{name: node_md_disks, where: {state: active}, combine: sum}]
    raid_disks_failed: [{name: node_md_disks, where: {state: failed}, combine: sum}]
    # From the `aer` collector, which not every build has.
    pcie_fatal_total:
      - {name: node_aer_uncorrectable_unsup_req, where: {fatal: 'true'}, combine: sum}
      - {name: node_aer_uncorrectable_dlp, where: {fatal: 'true'}, combine: sum}
      - {name: node_aer_uncorrectable_sdes, where: {fatal: 'true'}, combine: sum}
      - {name: node_aer_uncorrectable_tlp, where: {fatal: 'true'}, combine: sum}
      - {name: node_aer_uncorrectable_fcp, where: {fatal: 'true'}, combine: sum}
      - {name: node_aer_uncorrectable_cmplt_to, where: {fatal: 'true'}, combine: sum}
      - {name: node_aer_uncorrectable_cmplt_abrt, where: {fatal: 'true'}, combine: sum}
      - {name: node_aer_uncorrectable_unx_cmplt, where: {fatal: 'true'}, combine: sum}
      - {name: node_aer_uncorrectable_rx_of, where: {fatal: 'true'}, combine: sum}
      - {name: node_aer_uncorrectable_malf_tlp, where: {fatal: 'true'}, combine: sum}
      - {name: node_aer_uncorrectable_ecrc, where: {fatal: 'true'}, combine: sum}
      - {name: node_aer_uncorrectable_acs_viol, where: {fatal: 'true'}, combine: sum}
      - {name: node_aer_uncorrectable_uncorr_int_err, where: {fatal: 'true'}, combine: sum}
      - {name: node_aer_uncorrectable_blocked_tlp, where: {fatal: 'true'}, combine: sum}
      - {name: node_aer_uncorrectable_atomic_op_blocked, where: {fatal: 'true'}, combine: sum}
      - {name: node_aer_uncorrectable_tlp_blocked_err, where: {fatal: 'true'}, combine: sum}
      - {name: node_aer_uncorrectable_poison_tlp_blocked, where: {fatal: 'true'}, combine: sum}
      - {name: node_aer_uncorrectable_undefined, where: {fatal: 'true'}, combine: sum}
    # Without unsupported requests, which drivers cause whenever they probe a device.
    pcie_nonfatal_total:
      - {name: node_aer_uncorrectable_dlp, where: {fatal: 'false'}, combine: sum}
      - {name: node_aer_uncorrectable_sdes, where: {fatal: 'false'}, combine: sum}
      - {name: node_aer_uncorrectable_tlp, where: {fatal: 'false'}, combine: sum}
      - {name: node_aer_uncorrectable_fcp, where: {fatal: 'false'}, combine: sum}
      - {name: node_aer_uncorrectable_cmplt_to, where: {fatal: 'false'}, combine: sum}
      - {name: node_aer_uncorrectable_cmplt_abrt, where: {fatal: 'false'}, combine: sum}
      - {name: node_aer_uncorrectable_unx_cmplt, where: {fatal: 'false'}, combine: sum}
      - {name: node_aer_uncorrectable_rx_of, where: {fatal: 'false'}, combine: sum}
      - {name: node_aer_uncorrectable_malf_tlp, where: {fatal: 'false'}, combine: sum}
      - {name: node_aer_uncorrectable_ecrc, where: {fatal: 'false'}, combine: sum}
      - {name: node_aer_uncorrectable_acs_viol, where: {fatal: 'false'}, combine: sum}
      - {name: node_aer_uncorrectable_uncorr_int_err, where: {fatal: 'false'}, combine: sum}
      - {name: node_aer_uncorrectable_blocked_tlp, where: {fatal: 'false'}, combine: sum}
      - {name: node_aer_uncorrectable_atomic_op_blocked, where: {fatal: 'false'}, combine: sum}
      - {name: node_aer_uncorrectable_tlp_blocked_err, where: {fatal: 'false'}, combine: sum}
      - {name: node_aer_uncorrectable_poison_tlp_blocked, where: {fatal: 'false'}, combine: sum}
      - {name: node_aer_uncorrectable_undefined, where: {fatal: 'false'}, combine: sum}
  link:
    up: [{name: node_infiniband_state_id, equals: 4}]
    rate_gbps: [{name: node_infiniband_rate_bytes_per_second, scale: 8.0e-9}]
    tx_bytes_total: [node_infiniband_port_data_transmitted_bytes_total]
    rx_bytes_total: [node_infiniband_port_data_received_bytes_total]
    tx_packets_total: [node_infiniband_port_packets_transmitted_total]
    rx_packets_total: [node_infiniband_port_packets_received_total]
    tx_wait_total: [node_infiniband_port_transmit_wait_total]
    symbol_errors_total: [node_infiniband_symbol_error_total]
    rx_errors_total: [node_infiniband_port_errors_received_total]
    tx_discards_total: [node_infiniband_port_discards_transmitted_total]
    downs_total: [node_infiniband_link_downed_total]
    recoveries_total: [node_infiniband_link_error_recovery_total]
    integrity_errors_total: [node_infiniband_local_link_integrity_errors_total]
    buffer_overruns_total: [node_infiniband_excessive_buffer_overrun_errors_total]
    retries_total:
      - {name: node_infiniband_local_ack_timeout_errors_total, combine: sum}
      - {name: node_infiniband_packet_sequence_errors_total, combine: sum}
      - {name: node_infiniband_implied_nak_seq_errors_total, combine: sum}
      - {name: node_infiniband_rnr_nak_retry_packets_received_total, combine: sum}
    counters_saturated:
      - {name: node_infiniband_symbol_error_total, equals: 65535, combine: sum}
      - {name: node_infiniband_port_errors_received_total, equals: 65535, combine: sum}
      - {name: node_infiniband_port_discards_transmitted_total, equals: 65535, combine: sum}
      - {name: node_infiniband_link_downed_total, equals: 255, combine: sum}
      - {name: node_infiniband_link_error_recovery_total, equals: 255, combine: sum}
      - {name: node_infiniband_local_link_integrity_errors_total, equals: 15, combine: sum}
      - {name: node_infiniband_excessive_buffer_overrun_errors_total, equals: 15, combine: sum}
