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


def test_a_reload_anchors_paths_as_the_start_did(tmp_path):
    path, applied = tmp_path / "site.yaml", []
    text = "server: {token_file: token}\nstore: {url: 'http://127.0.0.1:1', password_file: a}\n"
    path.write_text(text)
    watcher = SiteWatcher(path, applied.append)
    path.write_text(text.replace(": a}", ": b}") + "heartbeat: {url_file: url}")
    watcher.step()
    watcher.step()
    [site] = applied
    assert (site.store.password_file, site.heartbeat.url_file) == (tmp_path / "a", tmp_path / "url")
    assert watcher.needs_restart == ["store.password_file"]
