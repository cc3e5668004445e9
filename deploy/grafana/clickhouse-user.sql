-- Grafana's read-only user, for a server that keeps its users in SQL. clickhouse-user.xml makes the
-- same one. Give `password` as a query parameter. The plugin sets max_execution_time on every query.
-- On a cluster, run this on every host.
CREATE USER IF NOT EXISTS grafana IDENTIFIED WITH sha256_password BY {password:String}
SETTINGS readonly = 1, max_memory_usage = 2000000000,
    do_not_merge_across_partitions_select_final = 1, optimize_skip_unused_shards = 1,
    max_execution_time = 60 MIN 1 MAX 120 CHANGEABLE_IN_READONLY;

GRANT SELECT ON rackwatch.* TO grafana;
