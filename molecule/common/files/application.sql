CREATE ROLE app LOGIN;
CREATE DATABASE app OWNER app;
\connect app
SET ROLE app;

CREATE TABLE items (id integer PRIMARY KEY, name text NOT NULL);
INSERT INTO items SELECT id, 'item ' || id FROM generate_series(1, 1000) AS id;

CREATE TABLE counter (id integer PRIMARY KEY, n bigint NOT NULL);
INSERT INTO counter VALUES (1, 0), (2, 0);
