-- What each node, and the scheduler, has said of the node's jobs. It expires with the rollups.
CREATE TABLE IF NOT EXISTS job_reports (
    time DateTime64(3, 'UTC') CODEC(Delta(8), ZSTD(1)),
    device String CODEC(ZSTD(1)),
    owner String ALIAS device,
    -- False if it says more than that, and so is in `inventory` too.
    is_alone Bool,
    -- A report replaces the one before it from the same source.
    source LowCardinality(String) DEFAULT if(JSONType(record, 'allocations') = 'Array', 'scheduler',
        concat('node', toString(JSONExtract(record, 'jobs_cover', 'Array(Int64)')))),
    said UInt64 DEFAULT cityHash64(
        JSONExtractRaw(record, 'jobs'), JSONExtractRaw(record, 'allocations')),
    listed Array(Tuple(job String, aliases Array(String)))
        DEFAULT JSONExtract(record, 'allocations', 'Array(Tuple(job String, aliases Array(String)))')
        CODEC(ZSTD(1)),
    -- Every job that it mentions, by each of its names.
    names Array(String) DEFAULT arrayDistinct(arrayConcat(
        arrayFlatten(arrayMap(gpu -> gpu.2, JSONExtractKeysAndValues(record, 'jobs', 'Array(String)'))),
        arrayFlatten(arrayMap(run -> arrayPushFront(run.2, run.1), listed)))) CODEC(ZSTD(1)),
    digest UInt64,
    record String CODEC(ZSTD(1)),
    INDEX by_name names TYPE bloom_filter GRANULARITY 1
) ENGINE = ReplacingMergeTree PARTITION BY toYYYYMMDD(time) ORDER BY (device, time, digest)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- How each run of a job ended on each of its nodes. `time` is its start, which no later word moves.
CREATE TABLE IF NOT EXISTS job_ends (
    time DateTime64(3, 'UTC') CODEC(Delta(8), ZSTD(1)),
    node String CODEC(ZSTD(1)),
    job String CODEC(ZSTD(1)),
    aliases Array(String) CODEC(ZSTD(1)),
    user LowCardinality(String),
    node_count UInt32,
    state LowCardinality(String),
    ended_at DateTime64(3, 'UTC') CODEC(Delta(8), ZSTD(1)),
    listed_ms UInt64 CODEC(Delta(8), ZSTD(1))
) ENGINE = ReplacingMergeTree(listed_ms) PARTITION BY toYYYYMMDD(time)
ORDER BY (node, time, job, aliases)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

INSERT INTO job_reports (time, device, is_alone, digest, record)
SELECT time, device, false, digest, record FROM inventory WHERE JSONType(record, 'jobs') = 'Object';
