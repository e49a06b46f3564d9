"""The check of an emulated posterior against CLASS and the data's own code, and its correction by reweighting."""
