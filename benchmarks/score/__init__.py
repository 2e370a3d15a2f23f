"""Both scores on real sessions: their spread, paired arms, and solved against unsolved runs."""
