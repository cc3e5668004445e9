-- `gaps` stands for the metrics that a row lacks, and is 0 if it lacks none. As a part of the key, it
-- keeps a row from replacing one that fills other columns of the same instant.
ALTER TABLE gpu_samples ADD COLUMN IF NOT EXISTS gaps UInt64 CODEC(ZSTD(1)),
    MODIFY ORDER BY (toStartOfMinute(time), device, time, layout, gaps);
ALTER TABLE loop_samples ADD COLUMN IF NOT EXISTS gaps UInt64 CODEC(ZSTD(1)),
    MODIFY ORDER BY (toStartOfMinute(time), device, time, layout, gaps);
ALTER TABLE pump_samples ADD COLUMN IF NOT EXISTS gaps UInt64 CODEC(ZSTD(1)),
    MODIFY ORDER BY (toStartOfMinute(time), device, time, layout, gaps);
ALTER TABLE power_samples ADD COLUMN IF NOT EXISTS gaps UInt64 CODEC(ZSTD(1)),
    MODIFY ORDER BY (toStartOfMinute(time), device, time, layout, gaps);
ALTER TABLE link_samples ADD COLUMN IF NOT EXISTS gaps UInt64 CODEC(ZSTD(1)),
    MODIFY ORDER BY (toStartOfMinute(time), device, time, layout, gaps);
ALTER TABLE host_samples ADD COLUMN IF NOT EXISTS gaps UInt64 CODEC(ZSTD(1)),
    MODIFY ORDER BY (toStartOfMinute(time), device, time, layout, gaps);
ALTER TABLE cpu_samples ADD COLUMN IF NOT EXISTS gaps UInt64 CODEC(ZSTD(1)),
    MODIFY ORDER BY (toStartOfMinute(time), device, time, layout, gaps);
ALTER TABLE switch_samples ADD COLUMN IF NOT EXISTS gaps UInt64 CODEC(ZSTD(1)),
    MODIFY ORDER BY (toStartOfMinute(time), device, time, layout, gaps);
ALTER TABLE source_samples ADD COLUMN IF NOT EXISTS gaps UInt64 CODEC(ZSTD(1)),
    MODIFY ORDER BY (toStartOfMinute(time), device, time, layout, gaps);
ALTER TABLE packed_samples ADD COLUMN IF NOT EXISTS gaps UInt64 CODEC(ZSTD(1)),
    MODIFY ORDER BY (toStartOfMinute(time), chunk, device, time, gaps);

-- A row of names is needed by the samples of `day` and before, and expires with them.
ALTER TABLE layouts ADD COLUMN IF NOT EXISTS day Date, MODIFY ORDER BY (layout, day);
ALTER TABLE chunks ADD COLUMN IF NOT EXISTS day Date, MODIFY ORDER BY (chunk, day);

-- The names so far may be needed by any sample so far, and those of evidence are needed for ever.
INSERT INTO layouts (layout, kind, source, metrics, day)
SELECT layout, kind, source, metrics,
    if(layout IN (SELECT layout FROM evidence_samples), toDate('2149-06-06'), (
        SELECT toDate(max(newest)) FROM (
        SELECT max(time) AS newest FROM gpu_samples
        UNION ALL SELECT max(time) AS newest FROM loop_samples
        UNION ALL SELECT max(time) AS newest FROM pump_samples
        UNION ALL SELECT max(time) AS newest FROM power_samples
        UNION ALL SELECT max(time) AS newest FROM link_samples
        UNION ALL SELECT max(time) AS newest FROM host_samples
        UNION ALL SELECT max(time) AS newest FROM cpu_samples
        UNION ALL SELECT max(time) AS newest FROM switch_samples
        UNION ALL SELECT max(time) AS newest FROM source_samples
        UNION ALL SELECT max(time) AS newest FROM packed_samples)))
FROM layouts;
INSERT INTO chunks (chunk, layout, kind, source, metrics, day)
SELECT chunk, layout, kind, source, metrics, last_day
FROM chunks JOIN (SELECT layout, max(day) AS last_day FROM layouts GROUP BY layout) AS days
USING layout;

-- A TTL goes by the server's clock alone, so the writer takes over.
-- This one matches no row, and unlike REMOVE TTL it is safe to repeat.
ALTER TABLE vitals MODIFY TTL time + INTERVAL 31 DAY DELETE WHERE 0
SETTINGS materialize_ttl_after_modify = 0;
