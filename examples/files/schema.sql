CREATE TABLE tenants (id text PRIMARY KEY CHECK (id ~ '^[a-z0-9-]{1,40}$'));

CREATE TABLE members (
  tenant_id text REFERENCES tenants,
  account_id text,
  name text NOT NULL,
  PRIMARY KEY (tenant_id, account_id)
);

CREATE TABLE roles (
  tenant_id text REFERENCES tenants,
  id text,
  permissions text[] NOT NULL,
  PRIMARY KEY (tenant_id, id)
);

CREATE TABLE assignments (
  tenant_id text,
  account_id text,
  role_id text,
  expires_at timestamptz,
  PRIMARY KEY (tenant_id, account_id, role_id),
  FOREIGN KEY (tenant_id, account_id) REFERENCES members ON DELETE CASCADE,
  FOREIGN KEY (tenant_id, role_id) REFERENCES roles ON DELETE CASCADE
);

CREATE TABLE files (
  tenant_id text REFERENCES tenants,
  id uuid,
  name text NOT NULL,
  content_type text NOT NULL,
  size int NOT NULL,
  tags jsonb NOT NULL CHECK (octet_length(tags::text) <= 16384),
  storage_key uuid NOT NULL,
  archive_id uuid,
  entry_index int,
  deleted_at timestamptz,
  PRIMARY KEY (tenant_id, id)
);
CREATE INDEX ON files USING gin (tags jsonb_path_ops);
CREATE INDEX ON files (tenant_id, deleted_at) WHERE deleted_at IS NOT NULL;
-- A job that resumes cannot write an entry twice.
CREATE UNIQUE INDEX ON files (tenant_id, archive_id, entry_index) WHERE deleted_at IS NULL;

CREATE TABLE idempotency_keys (
  tenant_id text REFERENCES tenants,
  key text,
  -- Null while the upload is pending.
  file_id uuid,
  created_at timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (tenant_id, key)
);

CREATE TABLE jobs (
  tenant_id text REFERENCES tenants,
  id uuid,
  archive_id uuid NOT NULL,
  owner_id text NOT NULL,
  status text NOT NULL DEFAULT 'pending' CHECK (status IN ('pending', 'running', 'done', 'failed', 'cancelled')),
  attempt int NOT NULL DEFAULT 0,
  done int NOT NULL DEFAULT 0,
  total int NOT NULL DEFAULT 0,
  cancel_requested boolean NOT NULL DEFAULT false,
  error text,
  heartbeat_at timestamptz,
  finished_at timestamptz,
  PRIMARY KEY (tenant_id, id)
);
CREATE UNIQUE INDEX ON jobs (tenant_id, archive_id) WHERE status IN ('pending', 'running');
CREATE INDEX ON jobs (tenant_id, id) WHERE status = 'pending';

INSERT INTO tenants VALUES ('acme');
INSERT INTO members VALUES ('acme', 'ann', 'Ann <ann@acme.test>'), ('acme', 'bob', 'Bob <bob@acme.test>');
INSERT INTO roles VALUES ('acme', 'owner', '{file.read,file.write,member.manage}'), ('acme', 'reader', '{file.read}');
INSERT INTO assignments VALUES ('acme', 'ann', 'owner'), ('acme', 'bob', 'reader');
