<!-- Keeps the embedded engine small. The limit for the whole server is left alone, because it
     would count the memory of everything else in the process too. -->
<clickhouse>
    <background_pool_size>2</background_pool_size>
    <merges_mutations_memory_usage_soft_limit>268435456</merges_mutations_memory_usage_soft_limit>
    <mark_cache_size>33554432</mark_cache_size>
    <index_mark_cache_size>8388608</index_mark_cache_size>
    <primary_index_cache_size>67108864</primary_index_cache_size>
    <columns_cache_size>0</columns_cache_size>
    <query_condition_cache_size>8388608</query_condition_cache_size>
    <compiled_expression_cache_size>16777216</compiled_expression_cache_size>
    <memory_worker_use_cgroup>0</memory_worker_use_cgroup>
    <!-- Idle, each table would wake three tasks every second. An insert starts merges at once. -->
    <memory_worker_period_ms>2000</memory_worker_period_ms>
    <background_processing_pool_thread_sleep_seconds_if_nothing_to_do>10</background_processing_pool_thread_sleep_seconds_if_nothing_to_do>
    <background_streaming_processing_pool_thread_sleep_seconds_if_nothing_to_do>600</background_streaming_processing_pool_thread_sleep_seconds_if_nothing_to_do>
    <merge_tree>
        <auto_statistics_types></auto_statistics_types>
        <!-- A merge of fresh parts then reads far fewer bytes. -->
        <write_marks_for_substreams_in_compact_parts>0</write_marks_for_substreams_in_compact_parts>
        <!-- So that rollups, too, are merged a column at a time, which is cheaper. -->
        <vertical_merge_algorithm_min_columns_to_activate>6</vertical_merge_algorithm_min_columns_to_activate>
    </merge_tree>
</clickhouse>
