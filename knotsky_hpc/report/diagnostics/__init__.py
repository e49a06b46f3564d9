"""The sections that [questions] requests: the model average, the null test and the prior sensitivity."""
