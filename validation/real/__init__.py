"""Real tables whose answer is known, analysed by ordinary adjustment, by a boosted peer and by the defaults."""
