-- The catalogs that have rows. A name that starts with _ is for the forms in functions.rs, whose arguments it cannot hide.
CREATE TABLE pg_settings (name TEXT PRIMARY KEY COLLATE NOCASE, setting TEXT);
CREATE TABLE pg_roles (
    oid INTEGER PRIMARY KEY, rolname TEXT, rolsuper BOOLEAN, rolinherit BOOLEAN DEFAULT 1, rolcreaterole BOOLEAN DEFAULT 0,
    rolcreatedb BOOLEAN DEFAULT 0, rolcanlogin BOOLEAN DEFAULT 1, rolconnlimit INT DEFAULT -1, rolvaliduntil TEXT,
    rolreplication BOOLEAN DEFAULT 0, rolbypassrls BOOLEAN DEFAULT 0);
CREATE TABLE pg_database (
    oid INTEGER DEFAULT 1, datname TEXT, datdba INTEGER DEFAULT 10, encoding INT DEFAULT 6, datcollate TEXT DEFAULT 'C',
    datctype TEXT DEFAULT 'C', daticulocale TEXT, datlocprovider TEXT DEFAULT 'c', datistemplate BOOLEAN DEFAULT 0,
    datallowconn BOOLEAN DEFAULT 1, datconnlimit INT DEFAULT -1, dattablespace INTEGER DEFAULT 0, datacl TEXT);
CREATE TABLE pg_namespace (oid INTEGER PRIMARY KEY, nspname TEXT, nspowner INTEGER DEFAULT 10, nspacl TEXT);
INSERT INTO pg_namespace (oid, nspname) VALUES (11, 'pg_catalog');
CREATE TABLE pg_type (
    oid INTEGER PRIMARY KEY, typname TEXT, typlen SMALLINT, typelem INTEGER, typarray INTEGER, typcategory TEXT,
    typinput TEXT, _spelled TEXT, typnamespace INTEGER DEFAULT 11, typowner INTEGER DEFAULT 10, typtype TEXT DEFAULT 'b',
    typdelim TEXT DEFAULT ',', typrelid INTEGER DEFAULT 0, typbasetype INTEGER DEFAULT 0, typtypmod INT DEFAULT -1,
    typndims INT DEFAULT 0, typnotnull BOOLEAN DEFAULT 0, typisdefined BOOLEAN DEFAULT 1, typcollation INTEGER DEFAULT 0,
    typstorage TEXT DEFAULT 'p', typreceive TEXT, typdefault TEXT);
CREATE TABLE pg_class (
    oid INTEGER PRIMARY KEY, relname TEXT, relnamespace INTEGER, relkind TEXT, relpersistence TEXT, reltuples REAL,
    _bytes INTEGER, _definition TEXT, _is_visible BOOLEAN, relowner INTEGER DEFAULT 10, reltype INTEGER DEFAULT 0,
    reloftype INTEGER DEFAULT 0, relam INTEGER DEFAULT 0, reltablespace INTEGER DEFAULT 0, reltoastrelid INTEGER DEFAULT 0,
    relpages INT DEFAULT 0, relchecks SMALLINT DEFAULT 0, relhasindex BOOLEAN DEFAULT 0, relhasrules BOOLEAN DEFAULT 0,
    relhastriggers BOOLEAN DEFAULT 0, relhassubclass BOOLEAN DEFAULT 0, relrowsecurity BOOLEAN DEFAULT 0,
    relforcerowsecurity BOOLEAN DEFAULT 0, relispartition BOOLEAN DEFAULT 0, relispopulated BOOLEAN DEFAULT 1,
    relisshared BOOLEAN DEFAULT 0, relreplident TEXT DEFAULT 'd', relpartbound TEXT, reloptions TEXT, relacl TEXT);

CREATE VIEW _setting (_name, _value) AS SELECT name, setting FROM pg_settings;
CREATE VIEW _type (_oid, _name, _spelled) AS SELECT oid, typname, _spelled FROM pg_type;
CREATE VIEW _relation (_oid, _schema, _name, _kind, _bytes, _definition, _is_visible) AS
    SELECT c.oid, nspname, relname, relkind, _bytes, _definition, _is_visible
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace;

CREATE VIEW pg_user (usename, usesysid, usesuper) AS SELECT rolname, oid, rolsuper FROM pg_roles;
CREATE VIEW pg_tables (schemaname, tablename, tableowner) AS SELECT _schema, _name, 'admin' FROM _relation WHERE _kind = 'r';
CREATE VIEW pg_views (schemaname, viewname, viewowner, definition) AS
    SELECT _schema, _name, 'admin', _definition FROM _relation WHERE _kind = 'v';
CREATE VIEW pg_matviews (schemaname, matviewname, matviewowner, definition) AS
    SELECT _schema, _name, 'admin', _definition FROM _relation WHERE _kind = 'm';

-- information_schema. Unlike PostgreSQL's it lists materialized views, which BI tools would otherwise miss.
CREATE VIEW schemata (catalog_name, schema_name, schema_owner) AS SELECT datname, nspname, 'admin' FROM pg_database, pg_namespace;
CREATE VIEW tables (table_catalog, table_schema, table_name, table_type) AS
    SELECT datname, _schema, _name, iif(_schema = 'temp', 'LOCAL TEMPORARY', iif(_kind = 'r', 'BASE TABLE', 'VIEW'))
    FROM pg_database, _relation;
CREATE VIEW views (table_catalog, table_schema, table_name, view_definition) AS
    SELECT datname, _schema, _name, _definition FROM pg_database, _relation WHERE _kind <> 'r';
CREATE VIEW columns AS
    SELECT datname AS table_catalog, _schema AS table_schema, _name AS table_name, attname AS column_name,
        _position AS ordinal_position, NULL AS column_default, iif(attnotnull, 'NO', 'YES') AS is_nullable,
        iif(typelem, 'ARRAY', _spelled) AS data_type, _length AS character_maximum_length,
        _precision AS numeric_precision, _scale AS numeric_scale, 'pg_catalog' AS udt_schema, typname AS udt_name,
        'NO' AS is_identity, 'NEVER' AS is_generated
    FROM pg_database, _relation JOIN pg_attribute ON attrelid = _oid JOIN pg_type t ON t.oid = atttypid;
