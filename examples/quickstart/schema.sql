CREATE TABLE role_permissions (
  role_id text,
  permission text,
  PRIMARY KEY (role_id, permission)
);

CREATE TABLE memberships (
  tenant_id text,
  account_id text,
  role_id text NOT NULL,
  PRIMARY KEY (tenant_id, account_id)
);

INSERT INTO role_permissions VALUES ('admin', 'note.read'), ('admin', 'member.edit'), ('reader', 'note.read');
INSERT INTO memberships VALUES ('acme', 'ann', 'admin'), ('acme', 'bob', 'reader');
