from rackwatch.pipeline.workers.site_watcher import SiteWatcher


def test_a_reload_lengthens_retention_but_never_shortens_it(tmp_path):
    path, applied = tmp_path / "site.yaml", []
    path.write_text("store: {raw_retention_days: 10}")
    watcher = SiteWatcher(path, applied.append)
    for text in ("store: {raw_retention_days: 300}", ""):
        path.write_text(text)
        watcher.step()
        watcher.step()
    assert [site.store.raw_retention_days for site in applied] == [300, 300]
    assert watcher.needs_restart == ["store.raw_retention_days"]
