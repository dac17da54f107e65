BEGIN TRANSACTION;
CREATE TABLE bookings (id TEXT PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;
INSERT INTO "bookings" VALUES('0b68a268a806',CAST('{"id":"0b68a268a806","pool":"cells","cells":["c5"],"owner":"alice","note":"","since":1827651600.0,"expires":1827658800.0,"seconds":7200.0,"state":"booked","job":null,"booking":null,"for_job":false}' AS BLOB));
CREATE TABLE drains (pool TEXT, cell TEXT, reason TEXT NOT NULL, since REAL NOT NULL,
        PRIMARY KEY (pool, cell)) WITHOUT ROWID;
INSERT INTO "drains" VALUES('cells','c2','bad fan [root]',1.79858011023952865607e+09);
CREATE TABLE held (pool TEXT, cell TEXT, lease TEXT NOT NULL, PRIMARY KEY (pool, cell))
        WITHOUT ROWID;
INSERT INTO "held" VALUES('cells','c1','7693962387a3');
INSERT INTO "held" VALUES('cells','c3','45206bd89a83');
CREATE TABLE history (pool TEXT NOT NULL, cell TEXT NOT NULL, owner TEXT NOT NULL, job TEXT,
        lease TEXT NOT NULL, note TEXT NOT NULL, since REAL NOT NULL, until REAL NOT NULL,
        outcome TEXT NOT NULL);
INSERT INTO "history" VALUES('cells','c4','root',NULL,'32e85eac9c02','over',1.79858011004768419266e+09,1.7985801100553371906e+09,'released');
CREATE TABLE leases (id TEXT PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;
INSERT INTO "leases" VALUES('45206bd89a83',CAST('{"id":"45206bd89a83","pool":"cells","cells":["c3"],"owner":"alice","note":"","since":1798580116.8587847,"expires":null,"seconds":3600.0,"state":"held","job":"2.1","booking":{"attempt":{"host":"node1","shepherd":"9721.51998","folder":"/srv/site/spool/execd/node1/active_jobs/2.1","group":732235001},"at":1798580116.8583727,"count":1,"cells":["c3"],"reserved":false,"lost":false,"until":null},"for_job":false}' AS BLOB));
INSERT INTO "leases" VALUES('7693962387a3',CAST('{"id":"7693962387a3","pool":"cells","cells":["c1"],"owner":"bob","note":"bring-up","since":1798580110.221411,"expires":1824500110.221411,"seconds":25920000.0,"state":"held","job":null,"booking":null,"for_job":false}' AS BLOB));
CREATE TABLE memos (kind TEXT, key TEXT, record BLOB NOT NULL, PRIMARY KEY (kind, key))
        WITHOUT ROWID;
INSERT INTO "memos" VALUES('ledger','commits',X'38');
CREATE TABLE retries (owner TEXT, key TEXT, request BLOB NOT NULL, lease TEXT NOT NULL,
        at REAL NOT NULL, PRIMARY KEY (owner, key)) WITHOUT ROWID;
INSERT INTO "retries" VALUES('alice','4646fa84a0b450528ea721c46fe527a4',X'782C80C64AC7C1FE00A82186CCE06DC35FFA302ABAEDCEED010BD0F873B5E2C6','0b68a268a806',1.79858011037993812558e+09);
INSERT INTO "retries" VALUES('bob','95879a1d9faa13c18b7e12ecda744b24',X'27340DF4EF87B63EFB18FAFF8AF111F06D52C945EA1C18D5C8C05E9E92FAB0CE','7693962387a3',1.79858011022141098971e+09);
INSERT INTO "retries" VALUES('root','ac815900296468d201c77c8a1f50e0f4',X'745B18C549F315554C1C64211A52B0ADCCA520967D08312B6A2B5CF511723F72','32e85eac9c02',1.79858011004768419266e+09);
CREATE TABLE tokens (digest BLOB PRIMARY KEY, owner TEXT NOT NULL, name TEXT NOT NULL,
        created REAL NOT NULL, expires REAL NOT NULL, UNIQUE (owner, name)) WITHOUT ROWID;
INSERT INTO "tokens" VALUES(X'549161FA806DD29E08B712595193EAE5471207CB1C66F8EEA9DBA0D13CF38094','alice','ci',1.79858011049708676337e+09,1.80635611049708676338e+09);
CREATE TABLE waiters (owner TEXT, key TEXT, record BLOB NOT NULL, PRIMARY KEY (owner, key))
        WITHOUT ROWID;
CREATE INDEX history_by_time ON history (pool, until);
COMMIT;
PRAGMA user_version = 2;
