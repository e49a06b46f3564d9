"""The reader of a user's bandpower, covariance and window files."""
