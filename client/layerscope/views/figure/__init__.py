"""The steps that figures share: `form` orders the axes, `ranges` measures, `scale` colours and `page` frames."""
