-- The last time that each of a slot's cards gave each value of a flag that decides on its return.
-- Samples expire, and a card that has left its slot gives no more.
CREATE TABLE IF NOT EXISTS card_flags (
    device String,
    card String,
    signal LowCardinality(String),
    is_set Bool,
    at_ms Int64
) ENGINE = ReplacingMergeTree(at_ms) ORDER BY (device, card, signal, is_set)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;
