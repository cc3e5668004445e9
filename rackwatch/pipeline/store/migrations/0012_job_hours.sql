-- An agent repeats its jobs every few minutes. This has a row for each node, hour and thing that it
-- said, which ClickHouse keeps in step with the table. A query uses it only if it has the same
-- expressions. They are in jobs.py.
ALTER TABLE job_reports MODIFY SETTING deduplicate_merge_projection_mode = 'rebuild';
ALTER TABLE job_reports ADD PROJECTION IF NOT EXISTS by_hour (
    SELECT min(bitShiftLeft(toUInt128(toUnixTimestamp64Milli(time)), 64) + digest), max(time)
    GROUP BY device, toStartOfHour(time), source, said, told, names);

-- `by_name` passes one block in 40 by mistake, which is a few in every day of a large fleet. This
-- one looks at those again.
ALTER TABLE job_reports ADD INDEX IF NOT EXISTS by_job names TYPE bloom_filter(0.0001) GRANULARITY 1;

-- In the background. Until it is done, readers get the same answers from the rows.
ALTER TABLE job_reports MATERIALIZE COLUMN told, MATERIALIZE PROJECTION by_hour, MATERIALIZE INDEX by_job
    SETTINGS alter_sync = 0, mutations_sync = 0;
