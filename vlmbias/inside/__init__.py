"""Looking inside a model: decodable cues, criticality, filters and the region of competence."""
