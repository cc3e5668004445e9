-- Each way in which a node, rack or CDU has been spelt, and the name that it stands for.
-- `name` is empty until the writer has settled it.
CREATE TABLE IF NOT EXISTS spellings (
    spelling String,
    name String,
    revision UInt64
) ENGINE = ReplacingMergeTree(revision) ORDER BY spelling
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- History so far is stored as it was spelt. A few metrics in the rollups cover every kind of owner.
INSERT INTO spellings (spelling, name, revision)
SELECT DISTINCT splitByChar('/', device)[1], '', 0 FROM (
    SELECT DISTINCT device FROM inventory
    UNION ALL SELECT DISTINCT device FROM events
    UNION ALL SELECT DISTINCT toString(device) FROM rollups WHERE metric IN (
        'temperature_c', 'power_w', 'uptime_s', 'up', 'flow_lpm', 'leak', 'speed_pct', 'power_kw'));
