-- A catalogued metric with no column would cost each of its readings a second, packed row.
ALTER TABLE gpu_samples
    ADD COLUMN IF NOT EXISTS fabric_status Nullable(Float64) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS fabric_health_summary Nullable(Float64) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS job_gpus Nullable(Float64) CODEC(ZSTD(1));

ALTER TABLE loop_samples
    ADD COLUMN IF NOT EXISTS leak_detector_failed Nullable(Float64) CODEC(ZSTD(1));

ALTER TABLE host_samples
    ADD COLUMN IF NOT EXISTS boot_time_s Nullable(Float64) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS clock_s Nullable(Float64) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS cpu_s_total Nullable(Float64) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS cpu_idle_s_total Nullable(Float64) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS memory_available_mib Nullable(Float64) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS memory_corrupted_mib Nullable(Float64) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS dimm_corrected_total Nullable(Float64) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS dimm_uncorrected_total Nullable(Float64) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS pcie_fatal_total Nullable(Float64) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS pcie_nonfatal_total Nullable(Float64) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS nvme_warnings Nullable(Float64) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS nvme_dead Nullable(Float64) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS filesystems_writable Nullable(Float64) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS filesystems_read_only Nullable(Float64) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS filesystems_failed Nullable(Float64) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS smi_exit_code Nullable(Float64) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS raid_disks Nullable(Float64) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS raid_disks_active Nullable(Float64) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS raid_disks_failed Nullable(Float64) CODEC(ZSTD(1));
