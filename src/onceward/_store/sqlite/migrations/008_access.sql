-- Scopes are joined by spaces. The tokens that exist keep their full rights.
ALTER TABLE onceward_tokens ADD COLUMN scopes TEXT NOT NULL DEFAULT 'admin';
ALTER TABLE onceward_tokens ADD COLUMN expires_at INTEGER;
