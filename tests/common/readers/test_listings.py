from cutline_common.plan.scans import Format
from cutline_common.readers import listings
from cutline_common.storage.scope import Storage


def test_a_listing_that_a_whole_commit_fell_inside_is_known_to_be_torn(tmp_path, monkeypatch):
    (tmp_path / "old.parquet").write_text("old")
    find_files = listings.find_files

    def overtaken(*arguments):
        found = find_files(*arguments)
        (tmp_path / "new.parquet").write_text("new")
        listings.note_commit(str(tmp_path))
        return found

    with listings.remembered() as listed:
        with monkeypatch.context() as patch:
            patch.setattr(listings, "find_files", overtaken)
            listings.find(str(tmp_path), Format.PARQUET, Storage(unrestricted=True))
        assert listed.torn
        listed.restart()
        assert len(listings.find(str(tmp_path), Format.PARQUET, Storage(unrestricted=True))) == 2
        assert not listed.torn
