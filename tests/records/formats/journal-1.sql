PRAGMA application_id = 1146114634;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE changes ( uuid TEXT PRIMARY KEY, boot_id TEXT, found_limit_w REAL, previous_limit_w REAL, next_limit_w REAL, has_clock_ceiling INTEGER);
INSERT INTO "changes" VALUES('GPU-1','this boot',600.0,400.0,300.0,1);
COMMIT;
