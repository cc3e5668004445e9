-- A row for each metric, device and hour, made from the minutes in `rollups`. Bit n of `minutes`
-- is set if minute n has a rollup. The columns from `first_min` to `rated_minutes` are 0 unless
-- the metric is a counter. See docs/store.md.
CREATE TABLE IF NOT EXISTS hourly_rollups (
    time DateTime('UTC') CODEC(Delta(4), ZSTD(1)),
    kind LowCardinality(String) CODEC(ZSTD(1)),
    device LowCardinality(String) CODEC(ZSTD(1)),
    owner String ALIAS splitByChar('/', device)[1],
    metric LowCardinality(String) CODEC(ZSTD(1)),
    count UInt32 CODEC(ZSTD(1)),
    sum Float64 CODEC(ALP, ZSTD(1)),
    min Float64 CODEC(ALP, ZSTD(1)),
    max Float64 CODEC(ALP, ZSTD(1)),
    last Float64 CODEC(ALP, ZSTD(1)),
    minutes UInt64 CODEC(ZSTD(1)),
    first_minute UInt8 CODEC(ZSTD(1)),
    last_minute UInt8 CODEC(ZSTD(1)),
    sum_of_means Float64 CODEC(ZSTD(1)),
    min_mean Float32 CODEC(ZSTD(1)),
    max_mean Float32 CODEC(ZSTD(1)),
    mask_minutes Map(UInt64, Float64) CODEC(ZSTD(1)),
    first_min Float64 CODEC(ALP, ZSTD(1)),
    first_max Float64 CODEC(ALP, ZSTD(1)),
    first_last Float64 CODEC(ALP, ZSTD(1)),
    later_increase Float64 CODEC(ALP, ZSTD(1)),
    last_rise_minute UInt8 CODEC(ZSTD(1)),
    sum_of_rates Float64 CODEC(ZSTD(1)),
    rated_minutes UInt64 CODEC(ZSTD(1)),
    revision UInt64 CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree(revision)
PARTITION BY toDate(time) ORDER BY (metric, device, time)
SETTINGS index_granularity = 8192,
    fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1,
    max_compress_block_size = 65536, old_parts_lifetime = 30,
    min_age_to_force_merge_seconds = 7200, min_age_to_force_merge_on_partition_only = 1;

-- A row for each time that minutes of the hour `time` were stored. No `owners` means any of them.
-- `done` becomes 1 once `hourly_rollups` has taken the change in.
CREATE TABLE IF NOT EXISTS rollup_changes (
    time DateTime('UTC') CODEC(Delta(4), ZSTD(1)),
    id UInt64,
    owners Array(String) CODEC(ZSTD(1)),
    done UInt8
) ENGINE = ReplacingMergeTree(done)
PARTITION BY intDiv(toUInt32(time), 2592000) ORDER BY (time, id)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1,
    old_parts_lifetime = 30;

-- The history so far is one change for each hour, which a writer works off. This reads no rows.
INSERT INTO rollup_changes (time, id, done)
SELECT arrayJoin(range(toUInt32(toStartOfHour(oldest)), toUInt32(newest) + 1, 3600)), 0, 0
FROM (SELECT min(time) AS oldest, max(time) AS newest FROM rollups GROUP BY _partition_id);

CREATE VIEW IF NOT EXISTS table_sizes AS
SELECT name, total_bytes AS bytes FROM system.tables
WHERE database = currentDatabase() AND endsWith(engine, 'MergeTree');
