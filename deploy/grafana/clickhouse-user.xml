<!-- Grafana's read-only user, for ClickHouse's users.d. clickhouse-user.sql makes the same one.
     Set GRAFANA_CLICKHOUSE_PASSWORD in the server's environment: empty would mean no password.
     On a cluster, every host needs this file. -->
<clickhouse>
    <profiles>
        <grafana>
            <readonly>1</readonly>
            <max_memory_usage>2000000000</max_memory_usage>
            <do_not_merge_across_partitions_select_final>1</do_not_merge_across_partitions_select_final>
            <optimize_skip_unused_shards>1</optimize_skip_unused_shards>
            <max_execution_time>60</max_execution_time>
            <constraints>
                <!-- The plugin sets this on every query. -->
                <max_execution_time><min>1</min><max>120</max><changeable_in_readonly/></max_execution_time>
            </constraints>
        </grafana>
    </profiles>
    <users>
        <grafana>
            <password from_env="GRAFANA_CLICKHOUSE_PASSWORD"/>
            <profile>grafana</profile>
            <networks><ip>::/0</ip></networks>
            <grants><query>GRANT SELECT ON rackwatch.*</query></grants>
        </grafana>
    </users>
</clickhouse>
