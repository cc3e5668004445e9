-- An agent repeats its inventory every few minutes. With these two columns, what has changed is
-- found without reading every record. Older rows work them out when they are read.
ALTER TABLE inventory ADD COLUMN IF NOT EXISTS cards_said UInt64
    DEFAULT if(JSONLength(record, 'gpus') > 0, cityHash64(JSONExtractRaw(record, 'gpus')), 0);
ALTER TABLE job_reports ADD COLUMN IF NOT EXISTS told LowCardinality(String)
    DEFAULT concat('{', arrayStringConcat(arrayMap(field -> concat('"', field.1, '":', field.2),
        arrayFilter(field -> has(['jobs', 'jobs_cover', 'allocations'], field.1),
            JSONExtractKeysAndValuesRaw(record))), ','), '}') CODEC(ZSTD(1));

-- A row for each node, week and thing that it said, which ClickHouse keeps in step with the table.
-- A query uses it only if it has the same expressions. They are in inventory.py.
ALTER TABLE inventory MODIFY SETTING deduplicate_merge_projection_mode = 'rebuild';
ALTER TABLE inventory ADD PROJECTION IF NOT EXISTS by_week (
    SELECT count(), max(time), argMax(rack, time),
        min(bitShiftLeft(toUInt128(toUnixTimestamp64Milli(time)), 64) + digest),
        max(bitShiftLeft(toUInt128(toUnixTimestamp64Milli(time)), 64) + digest),
        argMax(record, bitShiftLeft(toUInt128(toUnixTimestamp64Milli(time)), 64) + digest)
    GROUP BY device, toRelativeWeekNum(time), rack, cards_said,
        JSONType(record, 'jobs'), empty(JSONExtractString(record, 'boot_id')));
-- In the background. Until it is done, readers get the same answers from the rows.
ALTER TABLE inventory MATERIALIZE COLUMN cards_said, MATERIALIZE PROJECTION by_week
    SETTINGS alter_sync = 0, mutations_sync = 0;
